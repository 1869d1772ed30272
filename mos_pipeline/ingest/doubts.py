"""Refusals that a manifest setting would settle, and trying each setting before it is offered."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from mos_pipeline.base.errors import Refusal, Trouble
from mos_pipeline.manifest import Corpus
from mos_pipeline.manifest.values import as_list

MOST_OFFERS = 4
MOST_TRIALS = 24  # readings of an entry, for one refusal
_MOST_SEQUELS = 3  # offers that begin with one remedy
_MOST_STEPS = 4  # doubts that one offer may settle in a row
_YAML_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


@dataclass(frozen=True)
class Remedy:
    """One reading of a doubtful file, and the settings that choose it."""

    when: str  # completes "If ..."
    settings: dict[str, Any]  # keys of the entry, each with its whole new value
    is_likely: bool = False  # so much likelier than the others that a draft takes it

    @classmethod
    def of(cls, entry: Corpus, when: str, is_likely: bool = False, **changes: Any) -> "Remedy":
        """Add to what the entry says: lists grow, mappings merge, and None removes a field."""
        said = entry.model_dump(exclude_defaults=True)
        for key, added in changes.items():
            if isinstance(added, dict):
                merged = said.get(key, {}) | added
                changes[key] = {name: each for name, each in merged.items() if each is not None}
            elif isinstance(added, list):
                changes[key] = list(dict.fromkeys([*said.get(key, []), *added]))
        # A column that gets a role is no longer ignored.
        named = [at for parts in changes.get("columns", {}).values() for at in as_list(parts)]
        ignored = changes.get("ignore", said.get("ignore", []))
        changes["ignore"] = [at for at in ignored if at not in named]
        new = {k: v for k, v in changes.items() if v != said.get(k, [] if v == [] else {})}
        return cls(when, new, is_likely)

    def applied(self, entry: Corpus) -> Corpus:
        """The entry as it is once these lines are pasted."""
        return Corpus.model_validate(entry.model_dump(exclude_defaults=True) | self.settings)

    def __str__(self) -> str:
        lines = "".join(f"\n    {key}: {as_yaml(each)}" for key, each in self.settings.items())
        return f"If {self.when}, write in the entry:{lines}"


class Doubt(Refusal):
    """An input that could be read in several ways. Pass it through `tried` before showing it.

    `finding` names the file and the cause. `remedies` has the likeliest first. `advice` is any way
    on that is no line to paste.
    """

    def __init__(self, finding: str, remedies: Iterable[Remedy] = (), advice: str = "") -> None:
        self.finding, self.remedies, self.advice = finding, list(remedies), advice
        super().__init__(finding)

    def __str__(self) -> str:
        parts = [self.finding, *map(str, self.remedies), self.advice]
        return ("\n" if self.remedies else " ").join(filter(None, parts))


def tried(doubt: Doubt, entry: Corpus, read: Callable[[Corpus], object]) -> Doubt:
    """The doubt with only those remedies under which `read` raises no refusal.

    A remedy that leads to another doubt is joined with that one's remedies, and tried again.
    """
    trials, obstacles = iter(range(MOST_TRIALS)), []

    def working(remedies: Sequence[Remedy], steps: int) -> list[Remedy]:
        found: list[Remedy] = []
        for remedy, _ in zip(remedies, trials, strict=False):
            try:
                read(remedy.applied(entry))
                found.append(remedy)
            except Trouble:
                raise
            except ValidationError:
                continue
            except Refusal as refusal:
                obstacles.append(getattr(refusal, "finding", str(refusal)))
                more = [_joined(remedy, each) for each in getattr(refusal, "remedies", [])]
                found += working(more, steps - 1)[:_MOST_SEQUELS] if steps else []
        return found

    offers: dict[str, Remedy] = {}
    for remedy in working(doubt.remedies, _MOST_STEPS):
        offers.setdefault(as_yaml(remedy.settings), remedy)
    obstacle = f" Beyond that, {obstacles[0]}" if obstacles and not offers else ""
    return Doubt(doubt.finding, list(offers.values())[:MOST_OFFERS], doubt.advice + obstacle)


def _joined(first: Remedy, second: Remedy) -> Remedy:
    settings = {key: each for key, each in (first.settings | second.settings).items() if each != []}
    when = first.when if second.when in first.when else f"{first.when}, and {second.when}"
    return Remedy(when, settings)


def as_yaml(value: object) -> str:
    """A setting's value on one line, quoted only where YAML would misread it."""
    if isinstance(value, dict):
        pairs = (f"{as_yaml(key)}: {as_yaml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str) and "\\" in value and value.isprintable():
        return "'{}'".format(value.replace("'", "''"))
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z]([\w ./-]*\w)?", value)
    if is_plain and str(value).lower() not in _YAML_WORDS:
        return str(value)
    return json.dumps(value, ensure_ascii=False)
