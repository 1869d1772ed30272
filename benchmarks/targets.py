"""The real CLI beside the three baselines, interleaved in one run.

Usage: python -m benchmarks.targets [ROUNDS]   (needs about 8 GB in the temporary folder)
"""

import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.make_shards import CORPORA, write_folder
from benchmarks.timing import DAGSTER, Cost, measure, pipeline

HERE = Path(__file__).parent


def prepare(root: Path) -> None:
    # In processes of their own, because a child's peak memory starts at its parent's.
    factors = (30, 10, 1)
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_folder, [root / f"factor{n}" for n in factors], factors, [0] * 3))
    shutil.copytree(root / "factor1", root / "floor")
    for shard in (root / "floor").glob("*.jsonl"):
        shard.write_text("".join(shard.read_text().splitlines(keepends=True)[:6]))


def one_round(root: Path, number: int) -> Iterator[tuple[str, Cost]]:
    out = root / "out"

    def ready(folder: str) -> list[Path]:
        """Every contender starts with no outputs, and with its inputs in the page cache."""
        shutil.rmtree(out, ignore_errors=True)
        os.sync()  # or this run would pay for writing back the last one's files
        shards = [root / folder / f"{label}.jsonl" for label in CORPORA]
        for shard in shards:
            with shard.open("rb") as file:
                while file.read(2**20):
                    pass
        return shards

    def peer(name: str, folder: str) -> Cost:
        return measure([sys.executable, HERE / f"peer_{name}.py", out, *ready(folder)], root)

    def cold(folder: str) -> Cost:
        ready(folder)
        return pipeline(root / folder, out)

    empty = [*DAGSTER, "benchmarks.empty_assets", "--working-directory", HERE.parent]
    yield "empty assets", measure(empty, root)
    yield "empty assets with checks", measure(empty, root, WITH_CHECKS=1)
    yield "floor", cold("floor")
    yield "factor 1, row by row", peer("rowwise", "factor1")
    yield "factor 1, cold", cold("factor1")
    yield "factor 10, row by row", peer("rowwise", "factor10")
    yield "factor 10, DuckDB", peer("duckdb", "factor10")
    yield "factor 10, Polars", peer("polars", "factor10")
    yield "factor 10, cold", cold("factor10")
    yield "factor 10, nothing changed", pipeline(root / "factor10", out)
    small = root / "factor10" / "konvid-1k.jsonl"
    small.write_text(small.read_text().replace('"src": "', f'"src": "{number}', 1))
    yield "factor 10, one small shard changed", pipeline(root / "factor10", out)
    yield "factor 30, cold", cold("factor30")


def ratios(costs: dict[str, Cost]) -> Iterator[tuple[str, float, float]]:
    """Each target's name, the ratio measured, and the most that it may be."""
    time = {name: cost.seconds for name, cost in costs.items()}
    net = {name: seconds - time["floor"] for name, seconds in time.items()}
    best = min(costs["factor 10, DuckDB"], costs["factor 10, Polars"])
    cold, large = "factor 10, cold", "factor 30, cold"
    changed = "factor 10, one small shard changed"
    yield "Factor 10, cold / row by row", time[cold] / time["factor 10, row by row"], 1 / 4
    yield "Factor 10, cold, net / best one-off", net[cold] / best.seconds, 1
    yield "Factor 10, one small shard changed, net / best one-off", net[changed] / best.seconds, 0.5
    yield (
        "Factor 10, nothing changed / floor",
        time["factor 10, nothing changed"] / time["floor"],
        1.3,
    )
    yield "Factor 1, cold / row by row", time["factor 1, cold"] / time["factor 1, row by row"], 1
    for empty in ("empty assets", "empty assets with checks"):
        yield f"Floor / {empty}", time["floor"] / time[empty], 1.25
    yield "Factor 10, peak memory / best one-off", costs[cold].megabytes / best.megabytes, 0.5
    yield "Factor 30 / factor 10, net time", net[large] / net[cold], 3.3
    yield "Factor 30 / factor 10, peak memory", costs[large].megabytes / costs[cold].megabytes, 1.5


def main(rounds: int) -> None:
    runs = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for number in range(rounds):
            for name, cost in one_round(Path(folder), number):
                print(f"round {number + 1}: {name}: {cost.seconds:.2f} s", file=sys.stderr)
                runs[name].append(cost)
    costs = {
        name: Cost(*map(statistics.median, zip(*all_, strict=True))) for name, all_ in runs.items()
    }
    print("| Run | Seconds | Range | Peak MB |\n|---|--:|--:|--:|")
    for name, (seconds, megabytes) in costs.items():
        span = f"{min(runs[name]).seconds:.1f}-{max(runs[name]).seconds:.1f}"
        print(f"| {name} | {seconds:.2f} | {span} | {megabytes:,.0f} |")
    print("\n| Ratio | Measured | At most | |\n|---|--:|--:|---|")
    for name, ratio, limit in ratios(costs):
        print(f"| {name} | {ratio:.2f} | {limit:g} | {'met' if ratio <= limit else '**missed**'} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
