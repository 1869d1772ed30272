"""The names on the lines of a list that has no header."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.text import VIDEO_SUFFIX
from mos_pipeline.ingest.columns.advice import NUMBER
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.readers import cells

DELIMITER = r"[,;\t|]"
_WORD = r""""[^"]+"?|'[^']+'|\S+"""


def named_by_line(file: str, lines: dict[int, str]) -> Rows:
    """Rows whose `src` is a line's first cell, beside the whole `line`, which may be one name."""
    whole = cells.text(pa.array([line.strip().strip('"') for line in lines.values()], pa.string()))
    first = cells.text(pc.replace_substring_regex(whole, rf'"?({DELIMITER}|\s#).*', ""))
    numbers = np.array(list(lines), np.int64)
    return Rows(pa.repeat(file, len(lines)), numbers, {"src": first, "line": whole})


def name_by_name(entry: str, rows: Rows, clips_among: Callable[[set[str]], set[str]]) -> Rows:
    """The rows, with one for each name where a line has several. What follows one may be a note."""
    lines = [line or "" for line in rows["line"].to_pylist()]
    pieces = [_pieces(line) for line in lines]
    if all(len(each) < 2 for each in pieces):
        return rows
    clips = clips_among(set(lines).union(*pieces))
    is_table = len(pieces) > 1 and len(set(map(len, pieces))) == 1

    def is_name(piece: str) -> bool:
        return bool(piece in clips or re.search(VIDEO_SUFFIX, piece) or piece.isdigit())

    names: list[tuple[int, str | None]] = []
    for at, (line, each) in enumerate(zip(lines, pieces, strict=True)):
        # The last word of an unknown name may happen to be a clip.
        may_go_on = line not in clips and each and (is_name(each[0]) or re.search(DELIMITER, line))
        are_files = not is_table and sum(bool(re.search(VIDEO_SUFFIX, one)) for one in each) > 1
        if not may_go_on or not (are_files or clips & set(each[1:]) - {each[0]}):
            names.append((at, None))
        elif is_table or not all(map(is_name, each)):
            raise Refusal(
                f"{entry}: {rows.place(at)}: more than one clip is named, and it is not clear "
                "which are listed. Put one name on each line, with any note after ' #', or add a "
                "header in which 'name' marks the column of names."
            )
        else:
            names += [(at, name) for name in each]
    origins, own = map(list, zip(*names, strict=True))
    fields = {field: column.take(origins) for field, column in rows.fields.items()}
    for field in ("src", "line"):
        fields[field] = pc.coalesce(pa.array(own, pa.string()), fields[field])
    return rows.pick(np.array(origins), fields)


def _pieces(line: str) -> list[str]:
    """A line's cells, else its words, up to any comment. Numbers after a name are its data."""
    line = re.sub(r"\s#.*", "", line)
    parts = re.split(DELIMITER, line) if re.search(DELIMITER, line) else re.findall(_WORD, line)
    pieces = [piece for part in parts if (piece := part.strip(" \"'[]"))]
    is_id = pieces and pieces[0].isdigit()
    return pieces if is_id else [piece for piece in pieces if not re.fullmatch(NUMBER, piece)]
