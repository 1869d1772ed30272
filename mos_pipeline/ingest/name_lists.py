"""Lists of clip names: `exclude`, `test_list`."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import VIDEO_SUFFIX
from mos_pipeline.ingest.columns import CLIP_FIELDS, Binder, bare_names
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import cells, streams
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.sources import Source

_NAME = {"src": CLIP_FIELDS["src"]}
_TABLE = re.compile(r"\.(csv|tsv|xlsx?|ods|parquet|jsonl?)(\.gz)?$", re.IGNORECASE)


def stems(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(names, VIDEO_SUFFIX, "")


class NameList:
    """Names that match a clip's with or without a video file's extension."""

    def __init__(self, name: str, entry: Corpus, key: str, inputs: Inputs) -> None:
        self._entry_name, self._key = name, key
        binder = Binder(name, entry.model_copy(update={"keep": [], "sheet": None}), _NAME, ["src"])
        labels = {source.address for path in entry.path for source in inputs.find(path)}
        parts = [
            names
            for source in inputs.require(getattr(entry, key) or [], f"Correct {name}'s {key}.")
            for names in _read(source, binder, is_labels=source.address in labels)
        ]
        names = pc.unique(pa.chunked_array(parts, pa.string())).drop_null()
        self._names, self._used = names, np.zeros(len(names), bool)
        self._spellings = [names, stems(names)]
        if binder.known and binder.known.bare_name:
            self._spellings.append(bare_names(names, binder.known.bare_name))

    def matches(self, names: pa.Array) -> cells.Mask:
        found = np.zeros(len(names), bool)
        if len(self._names):
            pairs = [(names, listed) for listed in self._spellings] + [(stems(names), self._names)]
            for clips, listed in pairs:
                at = pc.index_in(clips, listed)
                self._used[at.drop_null().to_numpy()] = True
                found |= cells.present(at)
        return found

    def warnings(self) -> list[str]:
        unused = self._names.filter(~self._used).to_pylist()
        message = f"These names in {self._key} match no clip: {some(unused)}."
        return [message] if unused else []

    def require_a_match(self) -> None:
        if len(self._names) and not self._used.any():
            raise Refusal(f"{self._entry_name}: {self.warnings()[0]} Spell them as the labels do.")


def _read(source: Source, binder: Binder, *, is_labels: bool) -> Sequence[pa.Array]:
    """The name column of a table, else one name a line."""
    unmapped = Binder(binder.name, Corpus(path=[source.name]), _NAME, ["src"])
    first_line = streams.head(source).decode(errors="ignore").strip().partition("\n")[0]
    has_header = any(each.judge(re.split(r"[,;\t|]", first_line)) for each in (binder, unmapped))
    if is_labels or has_header or _TABLE.search(source.name):
        for attempt in (binder, unmapped):
            table = attempt.open(source)
            if attempt.recognises(table):
                binding = attempt.bind(table)
                return [binding.take(block)["src"] for block in table.blocks(binding.wanted)]
        if table.sheet or not table.is_grid:
            raise Refusal(f"{binder.name}: {source.name} has no column of names. Head one 'name'.")
    lines = (line.strip().strip('"') for line in streams.whole_text(source).splitlines())
    return [pa.array([line for line in lines if line and line[0] != "#"], pa.string())]
