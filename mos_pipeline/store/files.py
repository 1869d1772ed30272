"""What any input file offers, and the files on this machine."""

# ruff: noqa: PTH111, PTH113, PTH116, PTH118, PTH119, PTH207
import glob
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class InputFile:
    """A file as it was when it was found."""

    name: str  # the path as the manifest would spell it
    address: str  # the absolute path or URL
    stamp: str  # cheap to get, and different after any write
    size: int

    def local(self) -> Path:
        """A path on this machine that holds the file's bytes."""
        return Path(self.address)

    def release(self) -> None:
        """Give up the path from `local`, so that downloads do not fill the disk."""


@dataclass(frozen=True)
class LocalFile(InputFile):
    """A file on this machine."""

    changed: float  # seconds since 1970

    @classmethod
    def at(cls, path: Path | str, name: str | None = None) -> "LocalFile":
        """The file as it is now. A path given as text must be absolute."""
        # The change time catches an edit that restores the size and modification time.
        status = os.stat(address := path if isinstance(path, str) else str(path.absolute()))
        stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
        return cls(name or Path(path).name, address, stamp, status.st_size, status.st_ctime)

    def is_unchanged(self) -> bool:
        """Whether the file is still as it was found."""
        return self.local().exists() and LocalFile.at(self.local()).stamp == self.stamp


def find_local(folder: Path, pattern: str, skip: Path | None) -> list[InputFile]:
    """The file of this name, else those that the glob matches outside `skip`, in sorted order."""
    spelled = os.path.expanduser(pattern.replace("\\", "/"))
    if (folder / spelled).is_file():
        return [LocalFile.at(folder / spelled, spelled)]
    spelled = Path(spelled).as_posix() + "/" * spelled.endswith("/")  # without ./ and //
    found: list[InputFile] = []
    root, skipped = str(folder.absolute()), os.path.join(skip, "") if skip else ()
    # As text, since path objects would take longer than the system's calls.
    for name in sorted(glob.glob(spelled, root_dir=folder, recursive=True)):
        path = os.path.join(root, name)
        is_office_lock = os.path.basename(name).startswith("~$")
        is_output = os.path.normpath(path).startswith(skipped)
        if not (is_office_lock or is_output) and os.path.isfile(path):
            found.append(LocalFile.at(path, name.replace(os.sep, "/")))
    return found
