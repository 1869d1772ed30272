"""What an entry's scores say about the scale that they are on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from math import inf
from typing import Self

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS

SMALL = 5
_CONVINCING = 20  # scores, all small, that cannot be chance on a 0-100 scale


@dataclass(frozen=True)
class Evidence:
    """Enough about some scores to tell which side of 5 their median is on."""

    small: int = 0
    large: int = 0
    lowest: float = inf
    highest: float = -inf
    highest_small: float = -inf
    lowest_large: float = inf

    @classmethod
    def of(cls, scores: Floats) -> Self:
        small, large = scores[scores <= SMALL], scores[scores > SMALL]
        return cls(
            len(small),
            len(large),
            scores.min(initial=inf),
            scores.max(initial=-inf),
            small.max(initial=-inf),
            large.min(initial=inf),
        )

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.small + other.small,
            self.large + other.large,
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
            max(self.highest_small, other.highest_small),
            min(self.lowest_large, other.lowest_large),
        )

    @property
    def count(self) -> int:
        return self.small + self.large

    @property
    def median_is_small(self) -> bool:
        if self.small == self.large:
            return self.highest_small + self.lowest_large <= 2 * SMALL
        return self.small > self.large

    def __str__(self) -> str:
        return f"{self.count:,} scores from {self.lowest:g} to {self.highest:g}"


def combined(parts: Iterable[Evidence]) -> Evidence:
    return reduce(Evidence.__add__, parts, Evidence())


def refuse_mixed_files(name: str, files: Mapping[str, Evidence], *, is_guessed: bool) -> None:
    """Where the scores choose the scale, two scores to a file are enough to object."""
    enough = {
        file: seen
        for file, seen in files.items()
        if seen.count >= (2 if is_guessed else _CONVINCING)
    }
    small = [file for file, seen in enough.items() if seen.highest <= SMALL + 0.05]
    large = [
        f for f, seen in enough.items() if not seen.median_is_small and seen.highest > 2 * SMALL
    ]
    if small and large:
        raise Refusal(
            f"{name}: its files are on different scales. {small[0]} has {files[small[0]]}, and "
            f"{large[0]} has {files[large[0]]}. Give each an entry of its own, with its scale."
        )


def refuse_small_scores(name: str, label: str, files: Mapping[str, Evidence]) -> None:
    """Refuse scores that look like 1-5 in a corpus that is only ever published on 0-100."""
    known, seen = SCALE_CONVERSIONS[label], combined(files.values())
    if (
        known.scale.best == 100
        and not known.scale_if_small
        and not seen.large
        and seen.count >= _CONVINCING
    ):
        raise Refusal(
            f"{name}: {label} is on 0-100, but {next(iter(files))} has {seen}. If the file is on "
            "1-5, set scale: {min: 1, max: 5}. If the scores are right, set "
            "scale: {min: 0, max: 100}."
        )
