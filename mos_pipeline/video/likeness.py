"""Whether an encode shows its reference's pictures: in step, in place and at the same levels.

libvmaf scores any two videos. These checks find the pairs whose score would describe a mistake
and not the encode. They sample the luma that libvmaf is given, so they cost little.
"""

from math import isqrt
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from mos_pipeline.video.timing import Pixels, Timing

Luma = NDArray[Any]
Sums = NDArray[np.float64]

POINTS = 4096  # About how many pixels of a frame are sampled.
STILL_EVERY = 16  # One frame in so many is examined for levels, position and detail.
GRID = 8  # Levels are compared in this many regions each way, and detail in as many strips.
SHIFTS = [shift for by in (-2, -1, 1, 2) for shift in ((0, by), (by, 0))]
EXPANSION = 255 / 219  # From limited range to full.


class Likeness:
    """Gathers evidence from pairs of converted frames, in memory that does not grow."""

    def __init__(self) -> None:
        self._frames = self._stills = 0
        self._timing = Timing()
        self._levels = np.zeros(3)
        self._shifted = np.zeros((1 + len(SHIFTS), 2, 2))
        self._detail = np.zeros((2, 2, 2))
        self._edges = np.zeros((2, 8))

    def add(self, encode: av.VideoFrame, reference: av.VideoFrame) -> None:
        """Take in the next pair of frames."""
        bits = reference.format.components[0].bits
        pair = [_luma(frame, bits) for frame in (encode, reference)]
        level = 2.0 ** (8 - bits)
        new = self._timing.add(*(_points(luma) * level for luma in pair))
        if new and self._frames >= STILL_EVERY * self._stills:
            self._stills += 1
            self._levels += _level_errors(*(_regions(luma) * level for luma in pair))
            self._shifted += _shifted_errors(*pair) * level**2
            strips = np.stack([_strips(luma, self._stills) for luma in pair]) * level
            self._detail += [_detail_products(strips), _detail_products(_halved(strips))]
            self._edges += _edges(strips)
        self._frames += 1

    def fault(self, heavier: bool) -> str | None:
        """After the last pair: what is wrong, with its remedy, if anything.

        `heavier` says that the encode's file is no smaller than the reference's.
        """
        if cause := self._timing.fault():
            return cause
        same, expanded, squeezed = self._levels / self._stills
        if same > 1 and min(expanded, squeezed) < 0.45 * same:
            return (
                f"The {'encode' if expanded < squeezed else 'reference'} is in full range and the "
                "other in limited, and their tags do not say so. Tag each with its true range "
                "(`-color_range pc`, or `pix_fmt: yuvj420p` for .yuv), or encode it again."
            )
        errors = self._shifted / self._stills
        if np.sum(errors[1:].min(axis=0) < 0.7 * errors[0] - 1) >= 2:
            return (
                "The encode's picture is shifted, cropped or padded against its reference's. "
                "Crop or pad the reference in the same way."
            )
        if heavier and _looks_swapped(self._detail / self._stills, self._edges):
            return (
                "The encode has detail that its reference lacks, so the two look swapped. Exchange "
                "them; or if noise was added on purpose, join its scores with `features:`."
            )
        return None


def _luma(frame: av.VideoFrame, bits: int) -> Luma:
    samples = np.frombuffer(memoryview(frame.planes[0]), "u1" if bits == 8 else "<u2")
    return samples.reshape(frame.height, -1)[:, : frame.width]


def _points(luma: Luma, down: int = 0, across: int = 0) -> Pixels:
    """A sparse grid of pixels, moved by up to two. Its odd step avoids a codec's blocks."""
    step, (height, width) = isqrt(luma.size // POINTS) | 1, luma.shape
    grid = luma[2 + down : height - 2 + down : step, 2 + across : width - 2 + across : step]
    return grid.astype(np.float32)


def _regions(luma: Luma) -> Sums:
    """Mean levels over a coarse grid, which blur and sharpening leave alone."""
    height, width = (side // GRID for side in luma.shape)
    rows = luma[: height * GRID, : width * GRID].reshape(GRID, height, -1).sum(1, dtype=np.uint32)
    return rows.reshape(GRID, GRID, width).mean(axis=2) / height


def _level_errors(ours: Sums, theirs: Sums) -> list[float]:
    """The squared error if the encode's range is the reference's, wider, or narrower."""
    guesses = theirs, (theirs - 16) * EXPANSION, theirs / EXPANSION + 16
    return [float(np.mean((ours - guess.clip(0, 255)) ** 2)) for guess in guesses]


def _shifted_errors(ours: Luma, theirs: Luma) -> Pixels:
    """The squared error in each quarter of the picture: in place, then at each of `SHIFTS`."""
    moved = np.stack([_points(theirs, *shift) for shift in [(0, 0), *SHIFTS]])
    errors = (moved - _points(ours)) ** 2
    height, width = (side // 2 for side in errors.shape[1:])
    return errors[:, : 2 * height, : 2 * width].reshape(-1, 2, height, 2, width).mean(axis=(2, 4))


def _strips(luma: Luma, turn: int) -> Pixels:
    """Bands of eight rows, spread down the picture and elsewhere at each turn."""
    height, width = luma.shape[0] // GRID, luma.shape[1] // 8 * 8
    top = 13 * turn % (height - 7)
    bands = luma[: height * GRID, :width].reshape(GRID, height, width)
    return bands[:, top : top + 8].astype(np.float32)


def _halved(strips: Pixels) -> Pixels:
    rows = strips[..., ::2, :] + strips[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def _detail_products(strips: Pixels) -> Pixels:
    """The mean products of the encode's Laplacian and the reference's, as a 2 by 2 matrix."""
    bends = np.diff(strips[..., 1:-1], 2, axis=-2) + np.diff(strips[..., 1:-1, :], 2, axis=-1)
    detail = bends.reshape(2, -1)
    return detail @ detail.T / detail.shape[1]


def _edges(strips: Pixels) -> Pixels:
    """Each picture's mean step between neighbours, at each of a block's eight columns."""
    steps = np.abs(np.diff(strips, append=strips[..., -1:])).mean(axis=(1, 2))
    return steps.reshape(2, -1, 8).mean(axis=1)


def _looks_swapped(detail: Sums, edges: Sums) -> bool:
    """Whether the encode has more detail than its reference, and not by sharpening or blocking.

    Sharpening multiplies the detail that is there. An original holds detail that no multiple of
    its encode's explains.
    """
    fine, coarse = (products + 0.1 for products in detail)
    restored = coarse[0, 0] > 1.025 * coarse[1, 1] and coarse[0, 1] < 1.06 * coarse[1, 1]
    unblurred = fine[0, 0] > 3.5 * fine[1, 1] and fine[0, 1] ** 2 < 0.5 * fine[0, 0] * fine[1, 1]
    blockiness = edges[:, 7] / (edges[:, :7].mean(axis=1) + 1e-6)
    blocked = coarse[0, 1] < 0.85 * coarse[1, 1] and blockiness[0] > 1.2 * max(blockiness[1], 1)
    return bool(unblurred or (restored and not blocked))
