"""Which column of a table holds which field."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, label_of
from mos_pipeline.ingest.schema import SHARD, TRAINING_COLUMNS
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import Block, Options, Table, cells, open_table
from mos_pipeline.store.sources import Source

# Each field matches its own name, and these normalised headers.
CLIP_FIELDS = {
    "src": "name file filename filepath clip clipname clipid video videoname videoid videofile "
    "videopath videolist vid path stimulus pvs",
    "src_sha256": "sha256",
    "mos": "score dmos meanopinionscore meanscore videoscore mosscore rating",
    "mos_std_dev": "std sd stddev stdev standarddeviation mosstd mossd sos",
    "n_ratings": "n nvotes numratings numvotes subjects nsubjects numsubjects",
    "corpus": "",
    "corpus_source": "",
    "corpus_version": "",
    "width": "",
    "height": "",
    "framerate": "fps",
    "duration_s": "",
    "pix_fmt": "pixelformat",
    "encoder_upstream": "",
    "ingested_at_utc": "",
    "content": "",
    "vmaf": "",
    "split": "",
    "reference": "ref reffile refpath refname refvideo referencefile referencepath referencename "
    "referencevideo",
}
VOTE_FIELDS = CLIP_FIELDS | {
    "mos": "score vote rating opinionscore",
    "rater": "raterid subject subjectid observer observerid participant participantid worker "
    "workerid user userid viewer tester assessor annotator judge",
}
PAIR_FIELDS = {
    "a": "clipa videoa itema srca left first",
    "b": "clipb videob itemb srcb right second",
    "winner": "preferred chosen choice",
    "count": "n num votes nvotes wins times freq frequency weight",
    "content": "",
}
_REQUIRED_AS = {"src": "the clip's name", "mos": "the score"}


@dataclass(frozen=True)
class Binding:
    """Positions of the columns taken, by field. A name may be made of several."""

    fields: dict[str, tuple[int, ...]]
    headers: dict[str, str]
    other_names: list[str]  # columns that might have been the name, and were passed over
    bare_name: str | None

    @property
    def wanted(self) -> list[int]:
        return sorted({at for positions in self.fields.values() for at in positions})

    def take(self, block: Block) -> dict[str, pa.Array]:
        """The block's cells as text, by field."""
        taken = {}
        for field, positions in self.fields.items():
            parts = [cells.text(block.cells[at]) for at in positions]
            taken[field] = pc.binary_join_element_wise(*parts, "_") if parts[1:] else parts[0]
        if self.bare_name:
            taken["src"] = bare_names(taken["src"], self.bare_name)
        return taken


def bare_names(names: pa.Array, pattern: str) -> pa.Array:
    # A few of LSVQ's own names end in .mp4, so only a layout of mostly such names is rewritten.
    if 2 * cells.matches(names, pattern).sum() <= len(names) - names.null_count:
        return names
    return pc.replace_substring_regex(names, pattern, r"\1")


class Binder:
    """Finds an entry's fields among a table's headers, or says which manifest line would."""

    def __init__(
        self, name: str, entry: Corpus, fields: dict[str, str], required: Sequence[str]
    ) -> None:
        self.name, self.entry, self.required = name, entry, required
        self.known = SCALE_CONVERSIONS.get(label_of(name)) if "src" in fields else None
        self.usual = {field: [normalised(field), *more.split()] for field, more in fields.items()}
        self.stated = {
            field: column for field, column in entry.columns.stated.items() if field in fields
        }
        self.preferred = {field: [normalised(field)] for field in (*fields, *CLIP_FIELDS)}
        if self.known:
            self.preferred["src"] = list(self.known.names) or ["src"]
            self.preferred["mos"] += self.known.scores
            self.preferred["mos_std_dev"] += self.known.spreads
        elif entry.scale:
            self.preferred["mos"] = []  # beside another score, a lab's `mos` may not be the one

    def open(self, source: Source) -> Table:
        stated = self.entry.sheet, self.entry.encoding, self.entry.delimiter
        options = Options(
            self.judge, self._is_headerless, *stated, self.known.sheet if self.known else None
        )
        return open_table(source, options)

    def recognises(self, table: Table) -> bool:
        return not table.has_header or self.judge(table.columns) == 1

    def bind(self, table: Table) -> Binding:
        headers = self._headers(table)
        keys = [normalised(header) for header in headers]
        fields: dict[str, tuple[int, ...]] = {
            field: (self._stated(table, field, at),) for field, at in self.stated.items()
        }
        for field in self.usual:
            taken = {at for positions in fields.values() for at in positions}
            free = [None if at in taken else key for at, key in enumerate(keys)]
            if field not in fields and (found := self._find(field, free, table)):
                fields[field] = found
        for field in self.required:
            if field not in fields:
                raise Refusal(self._not_found(field, table))
        for column in self.entry.keep:
            if (at := self._kept(table, column, fields)) is not None:
                fields[column] = (at,)

        name = fields.get("src", ())
        used = {at for positions in fields.values() for at in positions}
        is_file_name = name and keys[name[0]] != "src" and "src" not in self.stated
        return Binding(
            fields,
            {field: " + ".join(headers[at] for at in where) for field, where in fields.items()},
            [
                headers[at]
                for at, key in enumerate(keys)
                if name and key in self.usual["src"] and at not in used and not is_file_name
            ],
            self.known.bare_name if self.known and is_file_name else None,
        )

    def _headers(self, table: Table) -> list[str]:
        if table.has_header or self.entry.columns.by_position or not self.known:
            return table.columns
        return [*self.known.name_parts, "mos"]

    def _candidates(self, field: str, keys: Sequence[str | None]) -> list[int]:
        for key in self.preferred[field]:
            if key in keys:
                return [at for at, other in enumerate(keys) if other == key]
        return [at for at, key in enumerate(keys) if key in self.usual[field]]

    def _name_parts(self, keys: Sequence[str | None]) -> tuple[int, ...]:
        parts = self.known.name_parts if self.known and "src" not in keys else ()
        return tuple(map(keys.index, parts)) if all(part in keys for part in parts) else ()

    def _find(self, field: str, keys: Sequence[str | None], table: Table) -> tuple[int, ...]:
        if field == "src" and (parts := self._name_parts(keys)):
            return parts
        found = self._candidates(field, keys)
        if len(found) > 1:
            first, *others = (table.columns[at] for at in found)
            raise Refusal(
                f"{self.name}: in {table.name}, the columns '{first}' and "
                f"{some(map(repr, others))} could each be {_REQUIRED_AS.get(field, field)}. "
                + ("Rename one." if first in others else f"Say which, as in {_line(field, first)}.")
            )
        is_dmos = field == "mos" and found and keys[found[0]] == "dmos"
        scale = self.entry.scale
        if is_dmos and scale and scale.higher_is_better is None and not self.known:
            raise Refusal(
                f"{self.name}: the score in {table.name} is a DMOS, which labs count in either "
                "direction. Add higher_is_better: true or false to the entry's scale."
            )
        return tuple(found)

    def _stated(self, table: Table, field: str, column: str | int) -> int:
        found = _matching(table.columns, str(column))
        if isinstance(column, int):
            found = [column] if column < len(table.columns) else []
        if len(found) != 1:
            raise Refusal(
                f"{self.name}: {table.name} has {'more than one' if found else 'no'} column "
                f"{column!r} for {field}.{did_you_mean(str(column), table.columns)} Its columns "
                f"are {some(table.columns, 30)}. Correct the entry."
            )
        return found[0]

    def _kept(self, table: Table, column: str, fields: dict[str, tuple[int, ...]]) -> int | None:
        at = self._stated(table, "keep", column)
        if column.lower() not in (*SHARD.names, *TRAINING_COLUMNS):
            return at
        if fields.get(column.lower()) == (at,):
            return None  # carried through anyway
        raise Refusal(
            f"{self.name}: '{column}' cannot be kept, because the output has a column of that "
            f"name. Rename it in {table.name}, or remove it from keep."
        )

    def judge(self, row: Sequence[str]) -> float:
        """The share of the required fields that this row would name, if it were the header."""
        if self.entry.columns.by_position:
            return 0
        keys = [normalised(cell) for cell in row]

        def has(field: str) -> bool:
            if field in self.stated:
                return normalised(str(self.stated[field])) in keys
            return bool(
                self._candidates(field, keys) or (field == "src" and self._name_parts(keys))
            )

        return sum(map(has, self.required)) / len(self.required)

    def _is_headerless(self, row: Sequence[str]) -> bool:
        parts = self.known.name_parts if self.known and not self.stated else ()
        is_published = len(row) == len(parts) + 1 > 1 and re.fullmatch(r"[\d.,]+", row[-1])
        return self.entry.columns.by_position or bool(is_published)

    def _not_found(self, field: str, table: Table) -> str:
        if not table.columns:
            return (
                f"{self.name}: {table.name} has no readable rows. Check that it is the right file."
            )
        where = f"{table.name}, sheet '{table.sheet}'" if table.sheet else table.name
        header = "" if field == "src" and not table.columns[0] else "HEADER"
        otherwise = (
            "if the file has no header, give positions, as in columns: {src: 0, mos: 1}"
            if table.is_grid
            else "the file must hold one record for each row"
        )
        return (
            f"{self.name}: no column in {where} looks like {_REQUIRED_AS.get(field, field)}. It "
            f"has {some((name or '(unnamed)' for name in table.columns), 30)}. Name the column, "
            f"as in {_line(field, header)}; {otherwise}."
        )


def _matching(headers: Sequence[str], wanted: str) -> list[int]:
    """The columns of exactly this name, else those that differ only in case and spacing."""
    for spelling in (str.strip, lambda header: re.sub(r"[\W_]", "", header.casefold()), normalised):
        if found := [at for at, name in enumerate(headers) if spelling(name) == spelling(wanted)]:
            return found
    return []


def _line(field: str, header: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][\w .]*", header)
    return f"columns: {{{field}: {header if plain else json.dumps(header, ensure_ascii=False)}}}"
