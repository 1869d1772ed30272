"""The role of each column in a table of features."""

import re
from collections.abc import Sequence

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog.feature_names import plain_name
from mos_pipeline.catalog.headers import SPLIT_FIELDS, SUMMARIES, headers_of, words_of
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, label_of
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import Table

FEATURE, IGNORED = "feature", "ignored"
_OWN_ROLES = {
    **dict.fromkeys(["frame", "framenum", "frameno", "frameindex", "frameidx"], "frame"),
    **dict.fromkeys(["content", "contentname", "scene", "scenename", "sourcevideo"], "content"),
    "vmafmodel": "vmaf_model",
}
# What viewers said must never pass for a feature, or a model would be given its answer.
_LABEL_FIELDS = ("mos", "mos_std_dev", "n_ratings", "ci", "src_sha256", "reference", *SPLIT_FIELDS)
_NO_FEATURE = re.compile(r"|x|row|index|indexlevel\d+|unnamed\d+|(asset|content|source|scene)?id")
_OF_VIEWERS = frozenset(
    [
        "mos",
        "dmos",
        "cmos",
        "subjective",
        "opinion",
        "human",
        "ci",
        "sos",
        "vote",
        "votes",
        "rating",
        "ratings",
        "rater",
        "raters",
        "subject",
        "subjects",
        "observer",
        "viewer",
        "viewers",
    ]
)


class FeatureHeaders:
    """Knows the headers that name a clip in this entry: as its labels do, or in any usual way."""

    def __init__(self, name: str, entry: Corpus) -> None:
        self._layouts: dict[tuple[object, ...], list[str]] = {}
        known = SCALE_CONVERSIONS.get(label_of(name))
        stated = entry.columns.model_dump(exclude_none=True)
        own = stated.pop("src", [])
        self._namings = [
            [normalised(str(part)) for part in (own if isinstance(own, list) else [own])],
            *([list(known.name_parts), *([key] for key in known.names)] if known else []),
            *([key] for key in headers_of("src")),
        ]
        self._roles = {
            key: IGNORED for field in _LABEL_FIELDS for key in headers_of(field)
        } | _OWN_ROLES
        for field, header in stated.items():
            if field in (*_LABEL_FIELDS, "content"):  # as the labels head them
                self._roles[normalised(str(header))] = _OWN_ROLES.get(field, IGNORED)
        self._roles |= {normalised(str(header)): IGNORED for header in entry.ignore}

    def judge(self, row: Sequence[str]) -> float:
        """1 if this row could be the header."""
        keys = [normalised(cell) for cell in row]
        is_log = "frame" in map(self._roles.get, keys) or "vmaf" in map(plain_name, row)
        return float(len(row) > 1 and (is_log or bool(self._naming(keys))))

    def names(self, table: Table) -> list[int]:
        """The columns that together name a clip; none in a log."""
        keys = [normalised(header) for header in table.columns]
        naming = [] if table.is_log else self._naming(keys)
        if twice := [key for key in naming if keys.count(key) > 1]:
            raise Refusal(f"{table.name} has two columns named {some(twice)}. Rename one.")
        return list(map(keys.index, naming))

    def roles(self, table: Table) -> list[str]:
        """Each column's role. Any of those called `FEATURE` may yet turn out to be text."""
        layout = (table.is_log, *table.columns)
        if layout not in self._layouts:  # a hundred thousand logs share one
            self._layouts[layout] = self._assign(table)
        return self._layouts[layout]

    def _assign(self, table: Table) -> list[str]:
        names, other_names = self.names(table), {key for way in self._namings for key in way}

        def role(header: str) -> str:
            key = normalised(header)
            is_of_viewers = (
                key in SUMMARIES
                or key.startswith(("mosfull", "moschunk"))
                or words_of(header) & _OF_VIEWERS
            )
            is_none = key in other_names or _NO_FEATURE.fullmatch(key) or is_of_viewers
            return self._roles.get(key, IGNORED if is_none else FEATURE)

        return ["src" if at in names else role(header) for at, header in enumerate(table.columns)]

    def _naming(self, keys: Sequence[str]) -> list[str]:
        return next((way for way in self._namings if way and set(way) <= set(keys)), [])
