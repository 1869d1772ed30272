"""Every key that the manifest may hold, and the rules between keys."""

import re
import zoneinfo
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from mos_pipeline.manifest.modelling import PEOPLE, Evaluation, Export, Recipe, Study
from mos_pipeline.manifest.values import (
    Encoding,
    Keyword,
    Names,
    Paths,
    Section,
    Text,
    as_list,
    distinct,
)


def identifier(name: str) -> str:
    """An entry's name in the letters that asset and step names allow."""
    plain = re.sub(r"[^\x00-\x7f]", lambda letter: f"u{ord(letter[0]):x}", name.lower())
    return re.sub(r"\W", "_", plain)


def _known_timezone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"'{name}' is not a time zone; try UTC or Europe/Berlin") from None
    return name


def _two_clips(names: object) -> object:
    if not isinstance(names, list) or ["/" in str(name) for name in names] != [True, True]:
        raise ValueError("name two clips at a time, as in not_same: [[lsvq/a.mp4, my-lab/b.mp4]]")
    return names


def _switch(value: object) -> object:
    """A section that is on unless it is `false`."""
    return None if value is False else {} if value is True or value is None else value


def _require_file_names(section: str, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not re.fullmatch(r"\w[^/\\:*?\"<>|\x00-\x1f]{0,79}", name):
            raise ValueError(
                f"{section}: '{name}' also names files, so it must start with a letter or digit, "
                'have at most 80 characters, and none of / \\ : * ? " < > |'
            )
        if (twin := seen.setdefault(identifier(name), name)) != name:
            raise ValueError(f"{section}: '{twin}' and '{name}' would share an asset; rename one")


Position = Annotated[int, Field(ge=0)]
Column = str | Position | None
ColumnList = Annotated[list[str | Position], Field(min_length=1)]


class StatedScale(Section):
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
    """Which column holds which field: a header, or a position in a file that has no header."""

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
    raters: ColumnList | None = None  # of a wide table, those that might pass for something else
    a: Column | ColumnList = None
    b: Column | ColumnList = None
    winner: Column = None
    a_won: Column = None
    count: Column = None

    @property
    def stated(self) -> dict[str, str | int | list[str | int]]:
        """The fields that are given."""
        return self.model_dump(exclude_none=True)

    @property
    def by_position(self) -> bool:
        """Whether columns are given by position, so that the files have no header."""
        return int in self._styles()

    def _styles(self) -> set[type]:
        lists = (each if isinstance(each, list) else [each] for each in self.stated.values())
        return {type(column) for columns in lists for column in columns}

    @model_validator(mode="after")
    def _one_style(self) -> Self:
        if len(self._styles()) > 1:
            raise ValueError(
                "give either headers or positions, not both; put a numeric header in quotes"
            )
        if self.winner is not None and self.a_won is not None:
            raise ValueError("give either winner or a_won, not both")
        return self


class RawFormat(Section):
    """What a `.yuv` file does not say about itself."""

    width: Annotated[int, Field(gt=0)] | None = None
    height: Annotated[int, Field(gt=0)] | None = None
    pix_fmt: Text | None = None
    framerate: Annotated[float, Field(gt=0)] | None = None


class Corpus(Section):
    """One entry under `corpora`: its files, and what they do not say for themselves."""

    path: Paths
    kind: Annotated[Literal["mos", "votes", "pairs"], Keyword] = "mos"
    scale: StatedScale | None = None
    columns: Columns = Columns()
    sheet: (
        Annotated[list[Annotated[str, BeforeValidator(str)]], BeforeValidator(as_list)] | None
    ) = None
    encoding: Encoding | None = None
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    keep: Names = []
    ignore: Annotated[list[str | Position], BeforeValidator(as_list)] = []
    clips: Text | None = None
    references: Text | None = None
    raw: RawFormat = RawFormat()
    features: Paths | None = None
    exclude: Paths | None = None
    test_list: Paths | None = None
    optional: bool = False
    max_dropped: float = Field(default=0.2, ge=0, le=1)
    method: Annotated[Literal["mean", "bt500", "p910"], Keyword] | None = None
    differential: bool = False
    anchors: Paths | None = None
    citation: Text | None = None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.method and self.kind != "votes":
            raise ValueError("method applies to raw votes; add kind: votes")
        if self.differential and self.kind != "votes":
            raise ValueError("differential applies to raw votes; add kind: votes")
        if self.references and not self.clips:
            raise ValueError("references need the encodes too; name their folder with clips")
        if self.anchors and self.kind != "pairs":
            raise ValueError("anchors apply to paired comparisons; add kind: pairs")
        if self.kind == "pairs" and (self.scale or self.keep):
            raise ValueError("paired comparisons take neither scale nor keep; use anchors")
        return self


class Splits(Section):
    val: float = Field(default=0.1, ge=0, lt=1)
    test: float = Field(default=0.1, ge=0, lt=1)
    seed: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test must add up to less than 1")
        return self


class NearDuplicates(Section):
    """Corrections to the search for the same footage. Clips are named as `corpus/src`."""

    not_same: list[Annotated[list[Text], BeforeValidator(_two_clips)]] = []


class Calibration(Section):
    via: Annotated[Literal["vmaf"], Keyword]


class Measure(Section):
    model: Text = "vmaf_v0.6.1"


class Schedule(Section):
    cron: Text = "0 2 * * *"
    timezone: Annotated[str, AfterValidator(_known_timezone)] = "UTC"


class Manifest(Section):
    corpora: dict[str, Corpus] = {}
    models: dict[str, Recipe] = {}
    evaluations: dict[str, Evaluation] = {}
    studies: dict[str, Study] = {}
    exports: Annotated[list[Export], BeforeValidator(as_list), AfterValidator(distinct)] = []
    splits: Splits | None = None
    near_duplicates: Annotated[NearDuplicates | None, BeforeValidator(_switch)] = NearDuplicates()
    calibration: Calibration | None = None
    measure: Measure = Measure()
    schedule: Schedule = Schedule()

    @property
    def has_features(self) -> bool:
        """Whether any entry joins or measures features."""
        return any(entry.features or entry.references for entry in self.corpora.values())

    @property
    def has_training_set(self) -> bool:
        """Whether anything needs each clip's source."""
        on_clips = any(
            study.table is None or (study.subsets and study.target == "mos")
            for study in self.studies.values()
        )
        return bool(self.splits or self.calibration or self.evaluations or on_clips)

    @model_validator(mode="after")
    def _entries_fit_together(self) -> Self:
        if not self.corpora and not self.studies:
            raise ValueError("there is nothing to build; add an entry under corpora or studies")
        needs_corpus = self.evaluations or any(s.target in PEOPLE for s in self.studies.values())
        if not self.corpora and (needs_corpus or self.splits or self.calibration):
            raise ValueError(
                "splits, calibration, evaluations and target: mos need an entry under corpora; "
                "for a table's own column of that name, write target: MOS"
            )
        _require_file_names("corpora", self.corpora)
        _require_file_names(
            "studies",
            (name + part for name in self.studies for part in ("", "_groups", "_subsets")),
        )
        for name in self.studies:
            if re.sub(r"_(groups|subsets)$", "", name) in self.studies.keys() - {name}:
                raise ValueError(f"studies: '{name}' would overwrite another's table; rename it")
        return self

    @model_validator(mode="after")
    def _modelling_has_what_it_needs(self) -> Self:
        judges: list[Study | Evaluation] = [*self.studies.values(), *self.evaluations.values()]
        if not self.splits and (self.models or self.exports or any(j.split for j in judges)):
            raise ValueError(
                "models, exports and split need test clips to be set aside; add the line "
                "splits: {val: 0.1, test: 0.1}"
            )
        for judge in judges:
            judge.require_fair_use(self.models)
        for name, study in self.studies.items():
            if not (study.table or self.has_features or study.model in self.models):
                raise ValueError(
                    f"studies: '{name}' has no rows to study; give it a table, or give an entry "
                    "under corpora features or references"
                )
        _require_file_names("models", self.models)
        _require_file_names(
            "evaluations", (name + part for name in self.evaluations for part in ("", "_pairs"))
        )
        for name in self.evaluations:
            if f"{name}_pairs" in self.evaluations:
                raise ValueError(f"evaluations: '{name}_pairs' would overwrite a table; rename it")
        return self
