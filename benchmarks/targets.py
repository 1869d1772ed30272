"""Both commands beside the scripts that one would write instead, interleaved in one run.

Usage: python -m benchmarks.targets [ROUNDS]   (needs about 4 GB in the temporary folder)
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
FACTORS = (10, 1)
WORK = ("cold", "nothing changed", "one small shard changed")


def one_round(root: Path, number: int) -> Iterator[tuple[str, Cost]]:
    """Each contender once."""
    out = root / "out"

    def ready(folder: Path) -> list[Path]:
        """Every contender starts with no outputs, and with its inputs in the page cache."""
        shutil.rmtree(out, ignore_errors=True)
        os.sync()  # or this run would pay for writing back the last one's files
        shards = [folder / f"{label}.jsonl" for label in CORPORA]
        for shard in shards:
            with shard.open("rb") as file:
                while file.read(2**20):
                    pass
        return shards

    empty = [*DAGSTER, "benchmarks.empty_assets", "--working-directory", HERE.parent]
    yield "Dagster, nine empty assets", measure(empty, root)
    for factor in FACTORS:
        folder = root / f"factor{factor}"
        for peer in ("DuckDB", "Polars"):
            command = [sys.executable, HERE / f"peer_{peer.lower()}.py", out, *ready(folder)]
            yield f"factor {factor}, {peer}", measure(command, root)
        for through in ("", ", through Dagster"):
            ready(folder)
            for work in WORK:
                if work == WORK[2]:
                    small = folder / "konvid-1k.jsonl"
                    small.write_text(small.read_text().replace('"src": "', f'"src": "{number}', 1))
                yield f"factor {factor}, {work}{through}", pipeline(folder, out, bool(through))


def main(rounds: int) -> None:
    """Print medians, and each run's speed and memory as multiples of the faster script's."""
    runs = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        # In processes of their own, because a child's peak memory starts at its parent's.
        with ProcessPoolExecutor() as pool:
            list(
                pool.map(
                    write_folder, [Path(folder, f"factor{n}") for n in FACTORS], FACTORS, [0, 0]
                )
            )
        for number in range(rounds):
            for name, cost in one_round(Path(folder), number):
                print(f"round {number + 1}: {name}: {cost.seconds:.2f} s", file=sys.stderr)
                runs[name].append(cost)
    costs = {
        name: Cost(*map(statistics.median, zip(*all_, strict=True))) for name, all_ in runs.items()
    }
    print("| Run | Seconds | Range | Peak MB | Speed | Memory |\n|---|--:|--:|--:|--:|--:|")
    for name, (seconds, megabytes) in costs.items():
        span = f"{min(runs[name]).seconds:.1f}-{max(runs[name]).seconds:.1f}"
        peers = (costs.get(f"{name.partition(',')[0]}, {peer}") for peer in ("DuckDB", "Polars"))
        best = min(filter(None, peers), default=None)
        ratios = (
            f"{best.seconds / seconds:.2f} | {megabytes / best.megabytes:.2f}" if best else " | "
        )
        print(f"| {name} | {seconds:.2f} | {span} | {megabytes:,.0f} | {ratios} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
