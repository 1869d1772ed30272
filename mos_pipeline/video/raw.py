"""Headerless .yuv files: the geometry that a user states, and whether the bytes bear it out."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

RAW_SUFFIX = ".yuv"
RAW_FIELDS = ("width", "height", "pix_fmt", "framerate")
_SAMPLES = 2**16  # How many are read, from the middle of the middle frame's first plane.


@dataclass(frozen=True)
class Raw:
    """What a headerless .yuv file cannot say for itself. Only the rate may stay unknown."""

    width: int | None = None
    height: int | None = None
    pix_fmt: str | None = None
    framerate: float | None = None

    @classmethod
    def of(cls, name: str, *statements: Mapping[str, Any]) -> Self | None:
        """For a .yuv file, each field as the first statement to have it says; else None."""
        if not name.lower().endswith(RAW_SUFFIX):
            return None
        width, height, pix_fmt, rate = (
            next((said[field] for said in statements if said.get(field)), None)
            for field in RAW_FIELDS
        )
        return cls(width and int(width), height and int(height), pix_fmt, rate)


def raw_fault(path: Path, raw: Raw) -> str | None:
    """Why the file cannot be read with this geometry, if it cannot."""
    if not (raw.width and raw.height and raw.pix_fmt):
        return "A .yuv file does not state its size or format."
    geometry = f"{raw.width}x{raw.height} {raw.pix_fmt}"
    try:
        form = av.VideoFormat(raw.pix_fmt, raw.width, raw.height)
        sizes = [plane.width * plane.height * -(-plane.bits // 8) for plane in form.components]
    except (ValueError, OverflowError):
        sizes = []
    if not sizes or min(raw.width, raw.height) < 1:
        return f"FFmpeg knows no format {geometry}."
    size = path.stat().st_size
    count, over = divmod(size, sum(sizes))
    if over:
        return (
            f"The file's {size:,} bytes are not a whole number of {geometry} frames, so it is cut "
            "short or has another format."
        )
    if not form.is_planar or not form.name.startswith("yuv"):
        return None
    length = min(sizes[0], _SAMPLES) // 2 * 2
    start = count // 2 * sum(sizes) + (sizes[0] - length) // 4 * 2
    data = np.fromfile(path, np.uint8, length, offset=start)
    bits = form.components[0].bits
    words = data.view(">u2" if form.is_big_endian else "<u2")
    if bits == 8 and 255 < words.max(initial=0) < 1024 and data.max() > 64:
        return f"The file looks like 10-bit video, not {raw.pix_fmt}."
    if bits > 8 and int(words.max(initial=0)) >> bits:
        return f"The file holds values that {raw.pix_fmt} cannot, so it has another bit depth."
    if width := _truer_width(data if bits == 8 else words, raw.width):
        return f"The file's rows look {width} pixels long, not {raw.width}."
    return None


def _truer_width(samples: NDArray[np.integer], stated: int) -> int | None:
    """The distance at which edges recur, as in a row below, if they do not at the stated one."""
    if len(samples) < max(8 * stated, 4096):
        return None
    spectrum = np.fft.rfft(np.diff(samples.astype(np.float32)), 2 * _SAMPLES)
    alike = np.fft.irfft(np.abs(spectrum) ** 2)[: len(samples) // 4]
    best = 64 + int(alike[64:].argmax())
    # Stripes recur within a row too, slanted ones a little to the side, and fields two rows down.
    below = alike[max(2, stated - 8) : stated + 9].max() * (3 if best == 2 * stated else 1)
    return best if alike[best] > 3 * max(alike[2:64].max(), below, 0.1 * alike[0]) else None
