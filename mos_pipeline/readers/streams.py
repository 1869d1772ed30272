"""A file's bytes, unpacked and within limits."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.text import encoding_of
from mos_pipeline.readers.table import BLOCK_BYTES
from mos_pipeline.store.sources import Source

HEAD_BYTES = 2**16


@contextmanager
def unpacked(source: Source) -> Iterator[IO[bytes]]:
    """The file's content, through gzip if it is gzipped."""
    path = source.local()
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            yield file
            return
        try:
            yield io.BufferedReader(_Gunzipped(file, source.name, path.stat().st_size))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise Refusal(
                f"{source.name} is a damaged gzip file ({error}). Copy it again."
            ) from None


class _Gunzipped(io.RawIOBase):
    def __init__(self, file: IO[bytes], name: str, packed_size: int) -> None:
        self._gzip, self._name, self._packed_size = gzip.GzipFile(fileobj=file), name, packed_size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._gzip.readinto(buffer)
        check_expansion(self._name, self._packed_size, self._gzip.tell())
        return count


def check_expansion(name: str, packed_size: int, size: int) -> None:
    if size > max(limits.EXPANSION_ALLOWANCE, packed_size * limits.EXPANSION_RATIO):
        raise Refusal(
            f"{name} unpacks to over {limits.EXPANSION_RATIO} times its size, which is the limit. "
            "If it really is a table, unpack it first."
        )


def head(source: Source) -> bytes:
    with unpacked(source) as stream:
        return stream.read(HEAD_BYTES)


def whole(source: Source, limit: int) -> bytes:
    too_large = Refusal(
        f"{source.name} is over {limit // limits.MIB:,} MiB, the limit for its format. Split it, "
        "or save it as Parquet or JSON Lines."
    )
    if source.local().stat().st_size > limit:
        raise too_large
    content = io.BytesIO()
    with unpacked(source) as stream:
        while chunk := stream.read(BLOCK_BYTES):
            content.write(chunk)
            if content.tell() > limit:
                raise too_large
    return content.getvalue()


def whole_text(source: Source, encoding: str | None = None) -> str:
    data = whole(source, limits.DOCUMENT_BYTES)
    with decoding(source.name):
        text = codecs.decode(data, encoding or encoding_of(data, source.name))
    return text.removeprefix("\ufeff")


@contextmanager
def decoding(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise Refusal(
            f"{name} is not in the encoding stated: {error}. Correct `encoding`."
        ) from None


def long_line(name: str, line: int) -> Refusal:
    return Refusal(
        f"{name}, line {line:,}: the line is over {limits.LINE_BYTES // limits.MIB} MiB, which is "
        "the limit. Check that this is a table with one row to a line."
    )
