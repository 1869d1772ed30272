"""The keys of one entry under `corpora`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mos_pipeline.manifest.values import (
    Encoding,
    Keyword,
    Names,
    Paths,
    Section,
    Text,
    as_list,
)

Position = Annotated[int, Field(ge=0)]
Column = str | Position | None
ColumnList = Annotated[list[str | Position], Field(min_length=1)]
Sheets = Annotated[list[Annotated[str, BeforeValidator(str)]], BeforeValidator(as_list)]
Ignored = Annotated[list[str | Position], BeforeValidator(as_list)]
Cells = Annotated[
    list[Annotated[str, BeforeValidator(lambda cell: "" if cell is None else str(cell).strip())]],
    BeforeValidator(as_list),
    Field(min_length=1),
]


def _has_a_group(pattern: str | bool) -> str | bool:
    try:
        if isinstance(pattern, str) and not re.compile(pattern).groups:
            raise ValueError("put brackets around the part that is the content, as in '^(.+)_'")
    except re.error as error:
        raise ValueError(f"it is no regular expression: {error}") from None
    return pattern


class StatedScale(Section):
    """An entry's own rating scale."""

    min: float
    max: float
    higher_is_better: bool | None = None  # unset means true, except for a column named DMOS
    slack: float = Field(default=0.05, ge=0)
    confirmed: bool = False  # it is right, although the scores would fit a far smaller one

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max; to reverse it, set higher_is_better: false")
        return self


class Columns(Section):
    """Which column holds which field: a header, or a position from 0."""

    src: Column | ColumnList = None
    src_sha256: Column = None
    mos: Column = None
    mos_std_dev: Column = None
    n_ratings: Column = None
    ci: Column = None
    corpus: Column = None
    corpus_source: Column = None
    corpus_version: Column = None
    width: Column = None
    height: Column = None
    framerate: Column = None
    duration_s: Column = None
    pix_fmt: Column = None
    encoder_upstream: Column = None
    ingested_at_utc: Column = None
    content: Column | ColumnList = None
    vmaf: Column = None
    split: Column = None
    reference: Column = None
    is_test: Column = None
    is_val: Column = None
    is_train: Column = None
    is_reference: Column = None
    rater: Column = None
    raters: ColumnList | None = None  # all of them, in a table with a column for each
    clips: ColumnList | None = None  # likewise
    a: Column | ColumnList = None
    b: Column | ColumnList = None
    winner: Column = None
    a_won: Column = None
    count: Column = None
    loser: Column = None
    wins_a: Column = None
    wins_b: Column = None
    ties: Column = None

    @property
    def stated(self) -> dict[str, str | int | list[str | int]]:
        """The fields that are given."""
        return self.model_dump(exclude_none=True)

    @property
    def by_position(self) -> bool:
        """Whether all fields are given by position, so that the files may have no header."""
        fields = [each for key, each in self.stated.items() if key not in ("raters", "clips")]
        lists = (each if isinstance(each, list) else [each] for each in fields)
        return {type(column) for columns in lists for column in columns} == {int}

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.raters and self.clips:
            raise ValueError("give either raters or clips, not both")
        if self.winner is not None and self.a_won is not None:
            raise ValueError("give either winner or a_won, not both")
        return self


class RawFormat(Section):
    """What a `.yuv` file does not say about itself."""

    width: Annotated[int, Field(gt=0)] | None = None
    height: Annotated[int, Field(gt=0)] | None = None
    pix_fmt: Text | None = None
    framerate: Annotated[float, Field(gt=0)] | None = None


class TableFiles(Section):
    """A path or glob of tables beside the labels, and what they do not say for themselves."""

    path: Text
    sheet: Sheets | None = None
    columns: dict[
        Literal["src", "content", "frame"], Annotated[ColumnList, BeforeValidator(as_list)]
    ] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: object) -> object:
        return {"path": given} if isinstance(given, str) else given


class FeatureFiles(TableFiles):
    """One item under `features`."""

    ignore: Ignored = []
    rename: dict[str, Text] = {}  # by header, the feature's name in the outputs
    units: Names = []  # that some cells state, and the others share
    frames: Literal["from_0", "from_1", "in_order"] | None = None
    lengths_vary: bool = False  # a clip with fewer frames than others of its source is whole


class Corpus(Section):
    """One entry under `corpora`: its files, and what they do not say for themselves."""

    path: Paths
    kind: Annotated[Literal["mos", "votes", "pairs"], Keyword] = "mos"
    scale: StatedScale | None = None
    columns: Columns = Columns()
    sheet: Sheets | None = None
    encoding: Encoding | None = None
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    keep: Names = []
    ignore: Ignored = []
    only: dict[str | Position, Cells] = {}  # by column, the values of the rows to use
    content_in_name: Annotated[str | Literal[False], AfterValidator(_has_a_group)] | None = None
    content_in_table: TableFiles | None = None
    clips: Text | None = None
    references: Text | None = None
    raw: RawFormat = RawFormat()
    features: (
        Annotated[list[FeatureFiles], BeforeValidator(as_list), Field(min_length=1)] | None
    ) = None
    exclude: Paths | None = None
    exclude_raters: Cells | None = None
    test_list: Paths | None = None
    optional: bool = False
    max_dropped: float = Field(default=0.2, ge=0, le=1)
    method: Annotated[Literal["mean", "bt500", "p910"], Keyword] | None = None
    differential: bool = False
    anchors: Paths | None = None
    citation: Text | None = None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        for key in ("method", "differential", "exclude_raters"):
            if getattr(self, key) and self.kind != "votes":
                raise ValueError(f"{key} applies to raw votes; add kind: votes")
        if self.references and not self.clips:
            raise ValueError("references need the encodes too; name their folder with clips")
        if self.content_in_name and self.content_in_table:
            raise ValueError("give either content_in_name or content_in_table, not both")
        if self.anchors and self.kind != "pairs":
            raise ValueError("anchors apply to paired comparisons; add kind: pairs")
        if self.kind == "pairs" and (self.scale or self.keep):
            raise ValueError("paired comparisons take neither scale nor keep; use anchors")
        return self
