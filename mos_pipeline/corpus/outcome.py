"""What unifying the shards came to."""

from pydantic import BaseModel

from mos_pipeline.base.outcome import Outcome

BINS = 20  # of a histogram, from 0 to 100


class UnifiedOutcome(Outcome):
    """The audit and the distribution of each entry's rows in the corpus."""

    build: str = ""  # ties derived files to `summary.json`
    corpora: dict[str, dict[str, int]] = {}  # each entry's counters
    histograms: dict[str, list[int]] = {}
    unhashed: dict[str, int] = {}  # rows that could be compared with no other entry's
    ledger_rows: int = 0  # dropped rows, votes and comparisons


class ShownClip(BaseModel):
    """One side of a `JoiningPair`."""

    corpus: str
    src: str
    thumbnail: str  # a JPEG of at most 160 pixels a side, in base64


class JoiningPair(BaseModel):
    """Two clips whose footage made one source of two."""

    a: ShownClip
    b: ShownClip
    similarity: float


class NearDuplicatesOutcome(Outcome):
    """The pairs that a person should check."""

    joining: list[JoiningPair] = []  # the least similar, which come first
    joining_total: int = 0
