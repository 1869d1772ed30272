"""The manifest and the inputs as observed assets, and the sensor that keeps them current."""

import json
from collections.abc import Iterator

import dagster as dg

from mos_pipeline.base.errors import Refusal
from mos_pipeline.manifest import MANIFEST_NAME
from mos_pipeline.orchestration.graph import MANIFEST, Graph
from mos_pipeline.orchestration.metadata import findings
from mos_pipeline.orchestration.provenance import observations
from mos_pipeline.orchestration.resources import Build
from mos_pipeline.orchestration.versions import Versions, Watch
from mos_pipeline.steps.running import Run
from mos_pipeline.store.build import Folders
from mos_pipeline.store.seals import fingerprint

MANIFEST_CHECK = dg.AssetCheckSpec(
    "manifest_is_loaded",
    asset=MANIFEST,
    description=f"{MANIFEST_NAME} can be read, and Dagster has loaded its entries and schedule.",
)
_CHECK = MANIFEST_CHECK.name
_RELOAD = "The manifest's entries or schedule have changed. Reload the definitions."


def observed_assets(graph: Graph) -> dg.AssetsDefinition:
    """No run of all assets includes these. Observing one in the UI looks at its files at once."""
    specs = {MANIFEST: _spec(MANIFEST, "report", f"{MANIFEST_NAME} itself.", "yaml")}
    for node in graph.nodes.values():
        about = f"The files and settings that {node.name} is made from, however indirectly."
        specs.setdefault(node.observed[0], _spec(node.observed[0], node.group, about, "file"))

    @dg.multi_observable_source_asset(  # type: ignore[untyped-decorator]
        specs=list(specs.values()),
        check_specs=[MANIFEST_CHECK],
        can_subset=True,
    )
    def observe(
        context: dg.AssetExecutionContext, build: Build
    ) -> Iterator[dg.ObserveResult | dg.AssetCheckResult]:
        for name, version in _versions(graph, Watch(build.folders, {}), build.folders).items():
            if dg.AssetKey(name) in context.selected_asset_keys:
                yield dg.ObserveResult(asset_key=name, data_version=dg.DataVersion(version))
        if context.selected_asset_check_keys:
            yield findings(_CHECK, *_faults(graph, build.folders))

    return observe


def watching_sensor(graph: Graph) -> dg.SensorDefinition:
    """Observes what has changed, and starts no run."""

    @dg.sensor(
        minimum_interval_seconds=20,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Marks as unsynced what an edit to the manifest or to an input affects.",
    )
    def watch_inputs(context: dg.SensorEvaluationContext, build: Build) -> dg.SensorResult:
        last = json.loads(context.cursor or "{}")
        # A run may have seen something newer than the last look did.
        runs = [f"{run.run_id} {run.is_finished}" for run in context.instance.get_runs(limit=1)]
        watch = Watch(build.folders, last["looks"] if last.get("runs") == runs else {})
        events: list[dg.AssetObservation | dg.AssetCheckEvaluation] = [
            *observations(context.instance, _versions(graph, watch, build.folders))
        ]
        faults, severity = _faults(graph, build.folders)
        if faults != last.get("faults"):
            result = findings(_CHECK, faults, severity)
            events.append(
                dg.AssetCheckEvaluation(
                    dg.AssetKey(MANIFEST), _CHECK, result.passed, result.metadata, severity=severity
                )
            )
        cursor = json.dumps({"runs": runs, "looks": watch.looks, "faults": faults})
        return dg.SensorResult(asset_events=events, cursor=cursor)

    return watch_inputs


def _spec(name: str, group: str, description: str, kind: str) -> dg.AssetSpec:
    return dg.AssetSpec(name, group_name=group, description=description, kinds={kind})


def _versions(graph: Graph, watch: Watch, folders: Folders) -> dict[str, str]:
    names = {MANIFEST, *(name for node in graph.nodes.values() for name in node.observed)}
    try:
        now = Versions(Run(folders).steps, watch.digests).all()
    except Refusal as refusal:
        now = {MANIFEST: fingerprint(str(refusal))}
    return {name: now.get(name, "unknown") for name in sorted(names)}


def _faults(graph: Graph, folders: Folders) -> tuple[list[str], dg.AssetCheckSeverity]:
    now = Graph.read(folders)
    if now.refusal:
        return [now.refusal], dg.AssetCheckSeverity.ERROR
    return [] if now.shape == graph.shape else [_RELOAD], dg.AssetCheckSeverity.WARN
