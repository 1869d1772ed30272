"""The rows that calibration learns from: those with VMAF, outside the test split."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mos_pipeline.base import engine
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.corpus.clues import OWN
from mos_pipeline.corpus.shards import Shard, create_shard_rows
from mos_pipeline.readers import cells
from mos_pipeline.readers.cells import Mask
from mos_pipeline.training.calibration.curve import Means


@dataclass(frozen=True)
class RatedRows:
    labels: list[str]
    corpus: Codes
    vmaf: Floats
    mos: Floats
    source: Codes
    shared: tuple[Codes, Codes]  # pairs of rows in which two corpora rate the same clip

    def means(self, used: Mask | slice = slice(None)) -> Means:
        return Means.of(self.vmaf[used], self.mos[used], self.corpus[used], len(self.labels))

    def without(self, labels: Collection[str]) -> "RatedRows":
        stays = np.array([label not in labels for label in self.labels], bool)
        used, (first, second) = stays[self.corpus], self.shared
        place, is_pair = np.cumsum(used) - 1, used[first] & used[second]
        return RatedRows(
            [label for label in self.labels if label not in labels],
            (np.cumsum(stays) - 1)[self.corpus[used]],
            self.vmaf[used],
            self.mos[used],
            self.source[used],
            (place[first[is_pair]], place[second[is_pair]]),
        )


def rated_rows(shards: Sequence[Shard], assignments: Path, scratch: Path) -> RatedRows:
    """Dedup's losers are included, since they are the clips that corpora share.

    Corpora also share a clip if they give it the same name and content or, where there is no
    content, the same name and VMAF. A name alone, such as 001.mp4, proves nothing.
    """
    with engine.connect(scratch) as db:
        create_shard_rows(db, shards)
        db.execute(f"""
            CREATE TABLE candidates AS
            SELECT position, winner, corpus_source, src, vmaf, mos, source_id
            FROM shard_rows JOIN {engine.parquet_scan([assignments])} USING (position)
            WHERE NOT is_test AND vmaf IS NOT NULL;

            CREATE TABLE rated AS
            SELECT own.corpus_source, own.vmaf, own.mos, own.position,
                   if(starts_with(own.source_id, '{OWN}'),
                      concat_ws('/', coalesce(best.src, own.winner::VARCHAR), round(best.vmaf, 1)),
                      own.source_id) AS source,
                   hash(source, coalesce(best.src, own.winner::VARCHAR)) AS clip
            FROM candidates AS own LEFT JOIN candidates AS best ON best.position = own.winner
            QUALIFY own.position = min(own.position) OVER (PARTITION BY own.corpus_source, clip)
        """)
        rows = db.sql("FROM rated ORDER BY position").to_arrow_table()
        pairs = db.sql("""
            SELECT one.position AS first, other.position AS second
            FROM rated AS one JOIN rated AS other
                ON one.clip = other.clip AND one.position < other.position
            ORDER BY ALL
        """).to_arrow_table()
    corpus, labels = cells.codes(rows["corpus_source"])
    first, second = (np.searchsorted(rows["position"].to_numpy(), side) for side in pairs.columns)
    vmaf, mos = rows["vmaf"].to_numpy(), rows["mos"].to_numpy()
    return RatedRows(
        labels.to_pylist(), corpus, vmaf, mos, cells.codes(rows["source"])[0], (first, second)
    )
