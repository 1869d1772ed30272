"""Baseline: as many assets as a six-corpus pipeline has, with checks, which do nothing."""

import dagster as dg

CHECKS = ["first", "second"]


def empty(name: str) -> dg.AssetsDefinition:
    @dg.asset(name=name, check_specs=[dg.AssetCheckSpec(check, asset=name) for check in CHECKS])
    def asset() -> dg.MaterializeResult:
        results = [dg.AssetCheckResult(check_name=check, passed=True) for check in CHECKS]
        return dg.MaterializeResult(check_results=results)

    return asset


defs = dg.Definitions([empty(f"asset_{n}") for n in range(9)], executor=dg.in_process_executor)
