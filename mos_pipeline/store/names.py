"""The names of steps, and of the files that one step reads from another."""

from mos_pipeline.manifest import identifier
from mos_pipeline.store.outputs import STATE

UNIFIED = "unified_corpus"
DEDUP_REPORT = "dedup_report"
NEAR_DUPLICATES = "near_duplicates"
SPLITS = "source_splits"
CALIBRATION = "calibration"
TRAINING_SET = "training_set"
REPORT = "report"

POOLED = "all"  # the results over all corpora

UNIFIED_PARQUET = "unified_corpus.parquet"
TRAINING_PARQUET = "training_set.parquet"


def step_name(kind: str, entry: str) -> str:
    """The step of this kind for a manifest entry, as in `shard_konvid_1k`."""
    return f"{kind}_{identifier(entry)}"


def private_table(name: str) -> str:
    """A table that only later steps read."""
    return f"{STATE}/tables/{name}.parquet"


def shard_files(entry: str) -> tuple[str, str]:
    """An entry's rows, and its ledger."""
    return f"shards/{entry}.parquet", private_table(f"{step_name('shard', entry)}.drops")


def feature_files(entry: str) -> tuple[str, str]:
    """An entry's features as given or measured, and their means for each clip."""
    return f"features/{entry}.parquet", private_table(step_name("features", entry))


def model_file(name: str) -> str:
    """A built model's ONNX file."""
    return f"models/{name}.onnx"


DECISIONS = private_table("decisions")
FOOTAGE_LINKS = private_table("footage_links")
# Outside the state folder, which may be deleted: the next build keeps these splits.
ASSIGNMENTS = ".history/assignments.parquet"
