"""The record that a step leaves beside its outputs."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.store.digests import fingerprint
from mos_pipeline.store.inputs import Reads


class Receipt(BaseModel):
    recipe: str  # fingerprint of the code, libraries, settings and upstream versions
    reads: Reads
    listings: dict[str, str]
    outputs: dict[str, str]  # path in the output folder to digest, in publishing order
    outcome: Outcome

    @property
    def version(self) -> str:
        """Changes when anything that a later step can see does."""
        return fingerprint(self.model_dump_json(exclude={"recipe", "listings"}))

    def write(self, path: Path) -> None:
        body = self.model_dump_json()
        path.write_text(f"{fingerprint(body)}\n{body}", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The receipt, or None if it is missing, cut short, edited or in another format."""
        try:
            seal, _, body = path.read_text(encoding="utf-8").partition("\n")
            return cls.model_validate_json(body) if seal == fingerprint(body) else None
        except (OSError, ValueError):
            return None
