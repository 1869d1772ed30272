"""Lists of clip names: `exclude` and `test_list`."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.headers import SPLIT_FIELDS
from mos_pipeline.catalog.names import (
    AMBIGUOUS,
    NO_MATCH,
    NameIndex,
    content_keys,
    is_clip_file,
    might_match,
)
from mos_pipeline.catalog.scales import is_test_file
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.binder import Binder, Binding
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import UNMATCHED
from mos_pipeline.manifest import Corpus
from mos_pipeline.manifest.corpus import TableFiles
from mos_pipeline.readers import cells, streams
from mos_pipeline.store.files import InputFile
from mos_pipeline.store.inputs import Inputs

_TABLE = re.compile(r"\.(csv|tsv|xlsx?|ods|parquet|jsonl?|mat)(\.gz)?$", re.IGNORECASE)
_DELIMITER = r"[,;\t|]"
_WORD = r""""[^"]+"?|'[^']+'|\S+"""


class NameList:
    """The names in the files under one key of an entry, each with the split that it states."""

    def __init__(self, name: str, settings: Corpus, key: str, inputs: Inputs) -> None:
        self._name, self._settings, self.key = name, settings, key
        self._flag = key.removesuffix("_list")  # the plainest header for a column of yes and no
        self.bindings: list[Binding] = []
        labels = {file.address for path in settings.path for file in inputs.find(path)}
        files = inputs.require(getattr(settings, key), f"Correct {name}'s {key}.")
        self._splits = splits_by_file(name, [file.name for file in files if key == "test_list"])
        self._parts = [self._read(file, is_labels=file.address in labels) for file in files]
        self.rows = Rows.joined(self._parts)
        if key == "test_list" and not pc.any(pc.equal(self.rows["split"], "test")).as_py():
            listed = some(file.name for file in files)
            raise Refusal(f"{name}: no row of {listed} is marked test. Correct the test_list.")

    def look_up(self, names: pa.Array, contents: pa.Array) -> pa.Array:
        """The split that the list gives each of an entry's clips, or its source; else null."""
        parts = [self._name_by_name(part, names, contents) for part in self._parts]
        self.rows = rows = Rows.joined(parts)
        near = might_match(names, rows["src"], self._name)
        index = NameIndex(names.filter(near), contents.filter(near), self._name)
        found = np.concatenate([index.find(part["src"], part["content"]) for part in parts])
        for at in np.flatnonzero(found == AMBIGUOUS):
            raise Refusal(
                f"{self._name}: {rows.place(at)}: it is not clear which clip '{rows['src'][at]}' "
                "means. Spell it as the labels do, with its folder and extension, or as "
                "<content>/<name>."
            )
        keys, sources = content_keys(contents), content_keys(rows["src"])
        sources = cells.only(sources, (found == NO_MATCH) & cells.mask(pc.is_in(sources, keys)))
        is_lost = (found == NO_MATCH) & ~cells.present(sources)
        rows.drop(is_lost, f"{self.key}_{UNMATCHED}", "it matches no clip", rows["src"])
        if self.key == "test_list" and not rows.alive.any():
            raise Refusal(f"{self._name}: {self.warnings()[0]} Spell them as the labels do.")
        said = pa.nulls(len(names), pa.string())
        for split in ("train", "val", "test"):
            is_said = cells.mask(pc.equal(rows["split"], split))
            by_name = pc.is_in(names, names.filter(near).take(found[is_said & (found >= 0)]))
            by_source = pc.is_in(keys, sources.filter(is_said).drop_null())
            said = pc.if_else(pc.or_(by_name, by_source), split, said)
        return said

    def warnings(self) -> list[str]:
        """The names that matched no clip, if any."""
        unused = self.rows["src"].filter(~self.rows.alive).to_pylist()
        return [f"These names in {self.key} match no clip: {some(unused)}."] if unused else []

    def _read(self, file: InputFile, *, is_labels: bool) -> Rows:
        """A table's names, else its lines. A row has its own split, its file's, or test."""
        head = streams.head(file)
        # A list is in the entry's encoding, unless it is plainly in Unicode.
        is_unicode = b"\0" in head or "\ufffd" not in head.decode(errors="replace")[:-1]
        encoding = None if is_unicode and not head.isascii() else self._settings.encoding
        own = self._settings.model_copy(update={"keep": [], "only": {}, "encoding": encoding})
        beside = None if is_labels else TableFiles(path=file.name)
        binder = Binder(self._name, own, headers.LIST_FIELDS, beside=beside)
        rows = self._table(binder, file, head, is_labels=is_labels)
        rows = self._lines(file, encoding) if rows is None else rows
        splits = fields.stated_splits(rows)
        if self.key == "exclude" or not rows.fields.keys() & SPLIT_FIELDS:
            splits = pa.repeat(self._splits.get(file.name, "test"), len(rows))
        rows.alive &= cells.matches(rows["src"], "^[^#]") & cells.present(splits)
        rows.fields = {name: rows[name] for name in ("src", "content", "line")} | {"split": splits}
        if not rows.alive.any():
            raise Refusal(
                f"{self._name}: {file.name} lists no clips. Fill it, or remove it from {self.key}."
            )
        return Rows.joined([rows])

    def _table(
        self, binder: Binder, file: InputFile, head: bytes, *, is_labels: bool
    ) -> Rows | None:
        """The list as a table, if it has a header or is the label file itself."""
        text = head.decode(binder.settings.encoding or "utf-8", "ignore").replace("\0", "")
        lines = [re.split(_DELIMITER, line) for line in re.findall(r"[^\s\ufeff].*", text)]
        start = next((at for at, row in enumerate(lines) if not row[0].startswith("#")), 0)
        # NumPy writes its header as a comment.
        tops = [row for row in lines[: start + 1][-2:] if len(row) == len(lines[start])]
        has_header = any(map(binder.judge, tops))
        if not (is_labels or has_header or _TABLE.search(file.name)):
            return None
        table = binder.open(file)
        table.find_late_columns()
        is_plain = table.is_grid and not table.sheet
        is_comment = is_plain and not has_header and "".join(table.columns).startswith("#")
        if is_comment or "src" not in (binding := binder.bind(table)).fields:
            if is_plain:
                return None
            raise Refusal(f"{self._name}: {file.name} has no column of names. Head one 'name'.")
        self.bindings.append(binding)
        return self._listed_rows(binding)

    def _listed_rows(self, binding: Binding) -> Rows:
        """A table's rows, of which a column of yes and no may list only some."""
        is_test, (yes, no) = self.key == "test_list", headers.LISTING[self.key]
        free = [] if is_test and binding.fields.keys() & SPLIT_FIELDS else binding.unexplained
        words = {at: binding.words(at) - headers.FILLERS for at in free}
        flags = [at for known in (yes, no) for at in free if words[at] and words[at] <= known]
        if flags:
            binding.fields["is_listed"] = (flags[0],)
            rows = Rows.beside(binding)
            said = fields.looked_up(rows["is_listed"], headers.FLAGS | {"x": True})
            for at in np.flatnonzero(cells.present(rows["is_listed"]) & ~cells.present(said)):
                raise Refusal(f"{self._name}: {rows.place(at)}: write yes or no in its column.")
            rows.alive = cells.mask(pc.equal(said, words[flags[0]] <= yes))
            return rows
        found = [
            at
            for at, text in binding.sample(free).items()
            if fields.say_both(text)
            or (is_test and len(fields.splits(text).drop_null().unique()) > 1)
        ]
        if found and not (is_test and is_test_file(self._name, binding.table.name)):
            raise binding.doubt(
                f"{binding.listed(found)} may say which rows are listed.",
                [binding.offer("every row is", ignore=found)],
                f"If a yes lists a row, head the column '{self._flag}'."
                + " If it names splits, head it 'split'." * is_test,
            )
        return Rows.beside(binding)

    def _lines(self, file: InputFile, encoding: str | None) -> Rows:
        """A row for each line, with the split that ends it if every line has one."""
        lines = cells.text(pa.array(streams.whole_text(file, encoding).splitlines(), pa.string()))
        rows = Rows(pa.repeat(file.name, len(lines)), np.arange(len(lines)) + 1, {"src": lines})
        last = pc.replace_substring_regex(lines, r"^.*[,;|\s]|^.*", "")
        said, is_row = fields.looked_up(last, headers.SPLIT_NAMES), cells.matches(lines, "^[^#]")
        if fields.say_both(last.filter(is_row)):
            raise Refusal(
                f"{self._name}: the lines of {file.name} end in yes or no. Add a header that says "
                f"what for, such as name,{self._flag}, or keep only the names that are meant."
            )
        if cells.present(said)[is_row].all():
            rows.fields["split"] = said
            lines = pc.replace_substring_regex(lines, r"[,;|\s]+\w+$", "")
        rows.fields["line"] = lines
        return rows

    def _name_by_name(self, rows: Rows, names: pa.Array, contents: pa.Array) -> Rows:
        """A row for each name on a line: the whole line, its first piece, or all its pieces."""
        if rows["line"].null_count:
            return rows
        lines = [line.strip('"') for line in rows["line"].to_pylist()]
        pieces = [_pieces(line) for line in lines]
        asked = pa.array(sorted(set(lines).union(*pieces)))
        near = might_match(names, asked, self._name)
        found = NameIndex(names.filter(near), contents.filter(near), self._name).find(asked)
        clips = set(asked.filter(found != NO_MATCH).to_pylist())
        is_table = len(pieces) > 1 and len(set(map(len, pieces))) == 1

        def is_name(piece: str) -> bool:
            return piece in clips or is_clip_file(piece) or piece.isdigit()

        listed: list[tuple[int, str]] = []
        for at, (line, each) in enumerate(zip(lines, pieces, strict=True)):
            are_files = not is_table and sum(map(is_clip_file, each)) > 1
            # The words of an unknown name may happen to be clips.
            is_split = is_clip_file(each[0]) or re.search(_DELIMITER, line)
            has_more = are_files or clips & set(each[1:]) - {each[0]}
            if line in clips or not (is_split or (has_more and is_name(each[0]))):
                each = [line if line in clips else re.sub(r"\s+#.*", "", line)]
            elif has_more and (is_table or not all(map(is_name, each))):
                raise Refusal(
                    f"{self._name}: {rows.place(at)}: more than one clip is named, and it is not "
                    "clear which are listed. Put one name on each line, with any note after ' #', "
                    "or add a header in which 'name' marks the column of names."
                )
            listed += [(at, name) for name in (each if has_more else each[:1])]
        origins, spelled = map(list, zip(*listed, strict=True))
        named = {"src": pa.array(spelled), "split": rows["split"].take(origins)}
        return rows.pick(np.array(origins), named)


def splits_by_file(name: str, files: Sequence[str]) -> dict[str, str]:
    """The split of files that hold just one: LSVQ's test files, or `test.csv` by `train.csv`."""
    known, words = headers.SPLIT_NAMES, (headers.words_of(PurePosixPath(f).name) for f in files)
    said = {f: {known[w] for w in own & known.keys()} for f, own in zip(files, words, strict=True)}
    splits = {file: min(each) for file, each in said.items() if len(each) == 1}
    splits = splits if {"train", "test"} <= set(splits.values()) else {}
    return splits | {file: "test" for file in files if is_test_file(name, file)}


def _pieces(line: str) -> list[str]:
    """A line's cells, else its words, up to any comment. Numbers after a name are its data."""
    bare = re.sub(r"\s#.*", "", line)
    parts = re.split(_DELIMITER, bare) if re.search(_DELIMITER, bare) else re.findall(_WORD, bare)
    first, *rest = [piece for part in parts if (piece := part.strip(" \"'[]"))] or [line]
    return [first, *(piece for piece in rest if first.isdigit() or not cells.is_number(piece))]
