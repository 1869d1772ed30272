"""Features set aside on disk as they arrive, and read back merged, clip by clip.

Memory holds a few numbers for each run of frames, and never the frames themselves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.statistics import Codes, Floats

WHOLE_CLIP = -1  # the frame of a value that stands for all frames
_CHUNK_CELLS = 2**21
_LABEL, _LAYOUT, _START, _COUNT, _ORIGIN = range(5)  # the columns of a table of runs


@dataclass(frozen=True)
class Chunk:
    """Some whole clips, in order of row and frame. `values` is NaN where nothing is known."""

    rows: Codes
    frames: Codes
    values: Floats


class Spool:
    """Frames under labels, whose rows in the shard need only be known at the end."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "spool"
        self._path.write_bytes(b"")
        self._cells = 0
        self._layouts: dict[tuple[str, ...], int] = {}
        self._origins: list[str] = []
        self._runs = [np.empty((0, 5), np.intp)]

    @property
    def features(self) -> list[str]:
        """The names of all that was added, in order of appearance."""
        return list(dict.fromkeys(name for layout in self._layouts for name in layout))

    def add(
        self, origin: str, names: Sequence[str], labels: Codes, frames: Codes, values: Floats
    ) -> None:
        """Set aside frames from the file `origin`, with a column of `values` for each name."""
        if not len(labels):
            return
        starts = np.flatnonzero(np.diff(labels, prepend=labels[0] - 1))
        runs = np.empty((len(starts), 5), np.intp)
        runs[:, _LABEL], runs[:, _COUNT] = labels[starts], np.diff(starts, append=len(labels))
        runs[:, _LAYOUT] = self._layouts.setdefault(tuple(names), len(self._layouts))
        runs[:, _START], runs[:, _ORIGIN] = (
            self._cells + starts * (len(names) + 1),
            len(self._origins),
        )
        self._runs.append(runs)
        self._origins.append(origin)
        with self._path.open("ab") as file:
            self._cells += file.write(np.column_stack([frames, values]).tobytes()) // 8

    def merged(self, row_of_label: Codes, clips: pa.Array) -> Iterator[Chunk]:
        """All features side by side. A label whose row is negative is left out."""
        runs = np.concatenate(self._runs)
        runs[:, _LABEL] = row_of_label[runs[:, _LABEL]]
        runs = runs[runs[:, _LABEL] >= 0]
        runs = runs[np.argsort(runs[:, _LABEL], kind="stable")]
        firsts = np.flatnonzero(np.diff(runs[:, _LABEL], prepend=-1))
        cells_before = (np.cumsum(runs[:, _COUNT]) - runs[:, _COUNT]) * len(self.features)
        cuts = firsts[np.unique(cells_before[firsts] // _CHUNK_CELLS, return_index=True)[1]]
        for part in np.split(runs, cuts)[1:]:
            yield self._merge(part, clips)

    def _merge(self, runs: Codes, clips: pa.Array) -> Chunk:
        parts = [
            (names, *self._read(runs[runs[:, _LAYOUT] == layout], len(names)))
            for names, layout in self._layouts.items()
        ]
        keys = np.sort(np.concatenate([key for _, key, _ in parts]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        rows, frames = keys >> 32, (keys & 2**32 - 1) + WHOLE_CLIP
        merged = np.full((len(self.features), len(keys)), np.nan)
        columns = dict(zip(self.features, merged, strict=True))
        for names, key, values in parts:
            places = np.searchsorted(keys, key)
            for name, given in zip(names, values.T, strict=True):
                at, known = places[~np.isnan(given)], given[~np.isnan(given)]
                before = columns[name][at]
                columns[name][at] = known
                differs = (columns[name][at] != known) | (~np.isnan(before) & (before != known))
                for row in rows[at[differs][:1]]:
                    files = {self._origins[n] for n in runs[runs[:, _LABEL] == row, _ORIGIN]}
                    raise Refusal(
                        f"'{clips[row]}' has two different values of {name}, in "
                        f"{' and '.join(sorted(files))}. Keep one, or give one another name."
                    )
        return Chunk(rows, frames, merged.T)

    def _read(self, runs: Codes, width: int) -> tuple[Codes, Floats]:
        """Each frame's row and number as one sortable key, and its values."""
        counts = runs[:, _COUNT]
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        starts = np.repeat(runs[:, _START], counts) + within * (width + 1)
        cells = np.memmap(self._path, np.float64, "r")[starts[:, None] + np.arange(width + 1)]
        frames = cells[:, 0].astype(np.intp) - WHOLE_CLIP
        return np.repeat(runs[:, _LABEL], counts) << 32 | frames, cells[:, 1:]
