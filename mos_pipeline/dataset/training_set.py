"""The step that adds sources, splits and calibrated scores to the corpus, and checks for leaks."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus import UnifiedOutcome
from mos_pipeline.dataset.calibration import CalibrationOutcome
from mos_pipeline.readers import cells
from mos_pipeline.store import names
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import BATCH_ROWS, describe_parquet, parquet_writer

_ADDED = ["source_id", "split", "official_test"]


def compute(work: Work) -> Outcome:
    """Write the training set, and read it back to prove that nothing leaks."""
    is_calibrated = names.CALIBRATION in work.upstream
    maps = work.outcome(names.CALIBRATION, CalibrationOutcome).maps if is_calibrated else {}
    target = work.stage(names.TRAINING_PARQUET)
    build = work.outcome(names.UNIFIED, UnifiedOutcome).build
    unified, assignments = map(work.published, (names.UNIFIED_PARQUET, names.ASSIGNMENTS))
    is_winner = pc.field("position") == pc.field("winner")
    added = pq.read_table(assignments, columns=_ADDED, filters=is_winner)
    schema = pa.schema([*pq.read_schema(unified), *added.schema, ("mos_calibrated", pa.float64())])
    with pq.ParquetFile(unified) as corpus, parquet_writer(target, schema, build) as writer:
        for batch in corpus.iter_batches(BATCH_ROWS):
            own, added = added[: len(batch)], added[len(batch) :]
            which, labels = cells.codes(batch["corpus_source"])
            lines = np.array([maps.get(label, (1, 0)) for label in labels.to_pylist()])
            calibrated = batch["mos"].to_numpy() * lines[which, 0] + lines[which, 1]
            writer.write(pa.table([*batch.columns, *own.columns, calibrated], schema=schema))
    refuse_leaks(target, work.scratch)
    return describe_parquet(target, Outcome(counters=work.outcome(names.SPLITS, Outcome).counters))


def refuse_leaks(training_set: Path, scratch: Path) -> None:
    """Read the written file back, and prove that no source is in two splits."""
    with engine.connect(scratch) as db:
        leaks = db.sql(f"""
            SELECT source_id FROM {engine.parquet_scan([training_set])}
            GROUP BY 1 HAVING min(split) <> max(split) LIMIT 100
        """).fetchall()
    if leaks:
        raise Refusal(
            f"Sources are in more than one split: {some(name for (name,) in leaks)}. This is a "
            "fault in mos-pipeline; please report it."
        )
