"""VMAF for many pairs of videos: sharing them out over the cores, and the results as tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from mos_pipeline.base.parallel import WORKERS
from mos_pipeline.video.decoding import Video
from mos_pipeline.video.fingerprint import Fingerprint
from mos_pipeline.video.ladder import Ladder, Logged, Unmeasured
from mos_pipeline.video.libvmaf import libvmaf_version, require_model
from mos_pipeline.video.worker import measured_apart

__all__ = ["Measurement", "Pair", "Unmeasured", "libvmaf_version", "measure_all", "require_model"]

# More encodes to a decode of the reference would save little, and hold results back for longer.
LADDER_SIZE = 6
_AFFIXES = re.compile(r"^(VMAF_)?(integer_|float_)?(feature_)?|_score(?=_|$)")


@dataclass(frozen=True)
class Pair:
    """An encode, and the video that it was made from."""

    encode: Video
    reference: Video


@dataclass(frozen=True)
class Measurement:
    """A row for each frame: `frame`, the model's features, `vmaf`, and PSNR in decibels.

    `psnr` is the luma's, `psnr_y`. A feature that the model tunes keeps libvmaf's suffix for the
    tuning, as in `adm2_egl_1`, since it is not the plain feature.
    """

    frames: pa.Table
    fingerprint: Fingerprint | None = None


def measure_all(
    pairs: Sequence[Pair], model: str, fingerprints: bool = False, scratch: Path | None = None
) -> Iterator[tuple[int, Measurement | Unmeasured]]:
    """Yield each pair's index and result as soon as it is known, in no set order.

    `fingerprints` adds each measured encode's. Temporary files go under the folder `scratch`, or
    the system's. Closing the iterator stops the work.
    """
    require_model(model)
    ladders = plan(pairs, model, fingerprints, WORKERS)
    for index, result in measured_apart(ladders, WORKERS, scratch):
        yield index, _tabulated(result) if isinstance(result, Logged) else result


def plan(pairs: Sequence[Pair], model: str, fingerprints: bool, workers: int) -> list[Ladder]:
    """Group pairs by reference, in smaller groups near the end so that workers finish together."""
    by_reference: dict[Video, list[int]] = {}
    for index, pair in enumerate(pairs):
        by_reference.setdefault(pair.reference, []).append(index)
    ladders, left = [], len(pairs)
    for reference, indices in by_reference.items():
        parts = ceil(len(indices) / LADDER_SIZE)
        if left - len(indices) < LADDER_SIZE * (workers - 1):
            parts = min(workers * ceil(parts / workers), len(indices))
        for part in range(parts):
            encodes = {index: pairs[index].encode for index in indices[part::parts]}
            ladders.append(Ladder(reference, encodes, model, fingerprints))
        left -= len(indices)
    # The last ladders use libvmaf's threads, for the cores of workers that have run out of work.
    last = ladders[-workers:]
    return ladders[:-workers] + [
        replace(ladder, threads=min(workers, max(2, workers // len(last)))) for ladder in last
    ]


def _tabulated(logged: Logged) -> Measurement | Unmeasured:
    names = logged.log.partition(b"\n")[0].decode().rstrip(",\r").split(",")
    types = {name: pa.int32() if name == "Frame" else pa.float64() for name in names}
    options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=names)
    table = pyarrow.csv.read_csv(pa.BufferReader(logged.log), convert_options=options)
    table = table.rename_columns([_AFFIXES.sub("", name).lower() for name in names])
    if table.num_rows != logged.frame_count or "vmaf" not in table.column_names:
        return Unmeasured("libvmaf could not score every frame. Choose another `model`.")
    return Measurement(table.append_column("psnr", table["psnr_y"]), logged.fingerprint)
