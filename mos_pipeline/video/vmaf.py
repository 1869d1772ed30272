"""VMAF for many pairs of videos: sharing them out over the cores, and the results as tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from mos_pipeline.base.parallel import CORES, WORKERS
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
    groups = shared_out(pairs, WORKERS)
    ladders = [
        Ladder(
            pairs[group[0]].reference,
            {index: pairs[index].encode for index in group},
            model,
            fingerprints,
            threads,
        )
        for group, threads in zip(groups, _threads(pairs, groups), strict=True)
    ]
    for index, result in measured_apart(ladders, WORKERS, scratch):
        yield index, _tabulated(result) if isinstance(result, Logged) else result


def shared_out(pairs: Sequence[Pair], workers: int) -> list[list[int]]:
    """Group indices by reference, in smaller groups near the end so that workers end together."""
    by_reference: dict[Video, list[int]] = {}
    for index, pair in enumerate(pairs):
        by_reference.setdefault(pair.reference, []).append(index)
    groups, left = [], len(pairs)
    for indices in by_reference.values():
        left -= len(indices)
        parts = ceil(len(indices) / LADDER_SIZE)
        if left < LADDER_SIZE * (workers - 1):
            parts = min(workers * ceil(parts / workers), len(indices))
        groups += [indices[part::parts] for part in range(parts)]
    return groups


def _threads(pairs: Sequence[Pair], groups: list[list[int]]) -> list[int]:
    """Each group's share of the cores. The last ones also take those of workers that have ended.

    libvmaf's threads cost some time, so equal groups that will end together take no more.
    """
    last = groups[-WORKERS:]
    share = ceil(CORES / max(1, len(last)))
    kinds = {(pairs[group[0]].reference, len(group)) for group in last}
    is_even = len(kinds) == 1 and len(groups) % WORKERS == 0
    final = share if is_even else min(CORES, 2 * share)
    return [share] * (len(groups) - len(last)) + [final] * len(last)


def _tabulated(logged: Logged) -> Measurement | Unmeasured:
    names = logged.log.partition(b"\n")[0].decode().rstrip(",\r").split(",")
    types = {name: pa.int32() if name == "Frame" else pa.float64() for name in names}
    options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=names)
    table = pyarrow.csv.read_csv(pa.BufferReader(logged.log), convert_options=options)
    table = table.rename_columns([_AFFIXES.sub("", name).lower() for name in names])
    if table.num_rows != logged.frame_count or "vmaf" not in table.column_names:
        return Unmeasured("libvmaf could not score every frame. Choose another `model`.")
    # libvmaf logs its features in the order in which its threads first finished them.
    table = table.select(["frame", *sorted({*table.column_names} - {"frame"})])
    return Measurement(table.append_column("psnr", table["psnr_y"]), logged.fingerprint)
