"""What a step has to say about its work, in a form that can be stored and shown again."""

from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict

Records = list[dict[str, Any]]

_FOR_PEOPLE = {"facts", "warnings", "tables", "history"}


class History(BaseModel):
    """What differs from the step's previous build. It is news only in the run that found it."""

    counters: dict[str, int] = {}
    warnings: list[str] = []


class Outcome(BaseModel):
    """A step's result. Subclasses add typed fields for the steps that follow.

    `facts`, `warnings`, `tables` and `history` are for people. They are no part of the data
    version, and later steps other than the report never see them.
    """

    model_config = ConfigDict(ser_json_inf_nan="null", extra="allow", defer_build=True)

    rows: int = 0
    columns: dict[str, str] = {}  # the main table's column types
    counters: dict[str, int] = {}
    facts: dict[str, str | int | float] = {}
    warnings: list[str] = []
    tables: dict[str, Records] = {}  # a few rows each, however large the input
    history: History = History()

    @classmethod
    def of(cls, stored: "Outcome") -> Self:
        """A stored outcome as this subclass."""
        return cls.model_validate(stored.model_dump())

    def data(self) -> "Outcome":
        """The part that later steps may rely on."""
        return Outcome.model_validate(self.model_dump(exclude=_FOR_PEOPLE))


Typed = TypeVar("Typed", bound=Outcome)
