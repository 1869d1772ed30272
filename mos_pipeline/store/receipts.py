"""The record that a step leaves beside its outputs."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.store.inputs import Reads
from mos_pipeline.store.seals import sealed, unsealed


class Receipt(BaseModel):
    """What a build was made from, and what it made."""

    recipe: str = ""  # fingerprint of the code version, settings and upstream versions
    reads: Reads = {}
    listings: dict[str, str] = {}
    upstream: dict[str, str] = {}  # the data version of each step that it was made from
    outputs: dict[str, str]  # path in the output folder to digest, in publishing order
    outcome: Outcome = Outcome()
    version: str = ""  # of the data: the outputs and the outcome, without history or presentation
    built_at: float = 0  # seconds since 1970

    def write(self, path: Path) -> None:
        """Store the receipt under a seal."""
        path.write_bytes(sealed(self.model_dump_json().encode()))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The receipt, or None if it is missing, cut short or edited."""
        try:
            return cls.model_validate_json(unsealed(path.read_bytes()) or b"")
        except (OSError, ValueError):
            return None
