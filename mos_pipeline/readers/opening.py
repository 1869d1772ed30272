"""Choosing a reader by what a file holds, since names often mislead."""

import json
import re

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal
from mos_pipeline.readers import streams
from mos_pipeline.readers.delimited import open_delimited
from mos_pipeline.readers.json_document import open_json_document
from mos_pipeline.readers.json_lines import open_json_lines
from mos_pipeline.readers.libvmaf import open_json_log, open_xml_log
from mos_pipeline.readers.parquet import open_parquet
from mos_pipeline.readers.table import Options, Table
from mos_pipeline.readers.workbook import open_workbook
from mos_pipeline.store.sources import Source

_NOT_TABLES = {
    b"version https://git-lfs": "a Git LFS pointer. Run git lfs pull",
    b"MATLAB ": "a MATLAB file. Export it with writetable",
    b"<!doctype html": "a web page. Download the raw file instead",
    b"<html": "a web page. Download the raw file instead",
}


def open_table(source: Source, options: Options) -> Table:
    table = _open(source, options)
    if len(table.columns) > limits.COLUMNS:
        raise Refusal(
            f"{source.name} has over {limits.COLUMNS:,} columns, which is the limit. Save it with "
            "one row to a clip, vote or frame."
        )
    return table


def _open(source: Source, options: Options) -> Table:
    head = streams.head(source)
    if head.startswith(b"PAR1"):
        return open_parquet(source)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return open_workbook(source, options)
    for opening, kind in _NOT_TABLES.items():
        if head.lstrip().lower().startswith(opening.lower()):
            raise Refusal(f"{source.name} is not a table but {kind}.")

    json_encoding = options.encoding or json.detect_encoding(head)
    start = head.decode(json_encoding, errors="replace").lstrip("\ufeff \t\r\n")
    named_json = re.search(r"\.(json|jsonl|ndjson)(\.gz)?$", source.name, re.IGNORECASE)
    if re.match(r"<(\?xml|!|VMAF)", start):
        return open_xml_log(source)
    if not (named_json or re.match(r'(\[\s*)?\{\s*"', start)):
        return open_delimited(source, options)
    if re.search(r'"frames"\s*:\s*\[\s*\{\s*"(frameNum|metrics)"', start):
        return open_json_log(source)
    if _is_one_document(start, named_lines=bool(named_json and named_json[1].lower() != "json")):
        return open_json_document(source, options)
    return open_json_lines(source, json_encoding)


def _is_one_document(start: str, *, named_lines: bool) -> bool:
    """Whether JSON that starts like this is a document, as opposed to a record on each line."""
    first, _, rest = (part.strip() for part in start.partition("\n"))
    if first.startswith("["):
        return not (first.endswith("]") and rest)
    if not rest:
        return first.startswith("{") and not named_lines
    return first.startswith("{") and (first.endswith("[") or rest.startswith('"'))
