"""`s3://` inputs through s3fs, which takes credentials and endpoint from the environment."""

import errno
import glob
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from mos_pipeline.base.errors import Refusal, Trouble
from mos_pipeline.store.files import InputFile
from mos_pipeline.store.seals import fingerprint

SCHEME = "s3://"


class AccessDenied(Trouble):
    """The object may not be read, or is missing from a bucket that may not be listed."""


@dataclass
class Downloads:
    """A step's copies of objects, and the folder in which released ones wait for later steps.

    A copy is moved between the two, so no step can delete one that another is reading.
    """

    own: Path
    kept: Path

    @cached_property
    def kept_bytes(self) -> int:
        """Counted once, and then kept up to date with this step's moves."""
        total = 0
        for path in self.kept.glob("*"):
            with suppress(FileNotFoundError):  # another step took it
                total += path.stat().st_size
        return total


@dataclass(frozen=True)
class S3Object(InputFile):
    """A file that is downloaded when it is first read."""

    downloads: Downloads = field(compare=False)

    def local(self) -> Path:
        own, kept = self._places()
        if not own.exists():
            own.parent.mkdir(parents=True, exist_ok=True)
            try:
                self.downloads.kept_bytes -= kept.replace(own).stat().st_size
            except FileNotFoundError:
                partial = own.with_name(uuid4().hex)
                with partial.open("wb") as copy, _filesystem(self.name) as s3:
                    shutil.copyfileobj(s3.open(self.name, "rb"), copy, 2**24)
                partial.replace(own)
        return own

    def release(self) -> None:
        """Keep the copy for later steps, while such copies take under half of the free space."""
        own, kept = self._places()
        with suppress(FileNotFoundError):  # it was not downloaded
            total = self.downloads.kept_bytes + own.stat().st_size
            if total < shutil.disk_usage(own).free:
                kept.parent.mkdir(parents=True, exist_ok=True)
                own.replace(kept)
                self.downloads.kept_bytes = total
        own.unlink(missing_ok=True)

    def _places(self) -> tuple[Path, Path]:
        # Keys keep their folders, so that a model finds its weights beside it.
        parts = [part for part in self.name.removeprefix(SCHEME).split("/") if part != ".."]
        kept = self.downloads.kept / fingerprint(self.name, self.stamp)
        return self.downloads.own.joinpath(*parts), kept


def find_objects(pattern: str, downloads: Downloads) -> list[InputFile]:
    """The object of this name, else those that the glob matches, in sorted order."""
    if re.match(r"s3://[^/]*[:@]", pattern):
        raise Refusal(
            "An s3:// path in the manifest seems to hold credentials. Remove them, and set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
        )
    with _filesystem(pattern) as s3:
        try:
            found = {pattern.removeprefix(SCHEME): s3.info(pattern)}
        except FileNotFoundError:
            found = s3.glob(pattern, detail=True) if glob.has_magic(pattern) else {}
    return [
        S3Object(
            SCHEME + key, SCHEME + key, "etag:" + info["ETag"].strip('"'), info["size"], downloads
        )
        for key, info in sorted(found.items())
        if info["type"] == "file"
    ]


@contextmanager
def _filesystem(url: str) -> Iterator[Any]:
    """The S3 filesystem. Its errors are reworded, since a server's reply can quote the key id."""
    try:
        import fsspec

        s3 = fsspec.filesystem("s3", use_listings_cache=False)
    except ImportError:
        raise Refusal(f"{url}: install this package with its s3 extra to read from S3.") from None
    try:
        yield s3
    except Exception as error:  # botocore, aiohttp and s3fs each have their own kinds
        reply = getattr(error.__cause__ or error, "response", None)
        facts = reply.get("ResponseMetadata", {}) if isinstance(reply, dict) else {}
        status = facts.get("HTTPStatusCode")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # of the disk that takes the download
        raise (AccessDenied if isinstance(error, PermissionError) else Trouble)(
            f"{url} cannot be read ({f'HTTP {status}' if status else type(error).__name__}). "
            + (
                "The server is failing or busy; run again later."
                if (status or 0) >= 500
                else "Check the credentials, the region, the bucket's policy, the network and "
                "AWS_ENDPOINT_URL."
            )
        ) from None
