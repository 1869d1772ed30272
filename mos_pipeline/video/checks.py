"""Checks that an encode shows its reference's pictures: in sync, in place and in the same range.

libvmaf scores any two videos, even if the score describes a mistake and not the encode. These
checks sample the luma that it is given, in constant memory, and raise `VideoError` with the cause
and its remedy. Squared errors are in 8-bit grey levels.
"""

from contextlib import suppress
from math import isqrt
from typing import Any

import av
import numpy as np
from av.filter import Graph
from numpy.typing import NDArray

from mos_pipeline.video.decoding import VideoError, filter_chain, pixel_aspect

Luma = NDArray[Any]
Pixels = NDArray[np.floating]
Flags = NDArray[np.bool_]

_HDR_TRANSFERS, _UNTAGGED = {16, 18}, 2  # FFmpeg's numbers for PQ and HLG, and for no tag
_ROUNDING = 1.02  # by which square pixels may outnumber an anamorphic frame's, as 854 for 853.3
_COMBING = "intl_thres=1.2"  # how much better one order of fields must fit than the other
_FEW_COMBED = 0.25  # as a share of all frames, or of the other video's combed ones
_POINTS = 4096  # about how many pixels of a frame are sampled
_STILL_EVERY = 16  # one frame in so many is examined for range, position and detail
_GRID = 8  # levels are compared in this many regions each way, and detail in as many strips
_SHIFTS = [shift for by in (-2, -1, 1, 2) for shift in ((0, by), (by, 0))]
_BANDS = 48  # whose mean levels show a crop, down the picture and across it
# Where a crop starts and how much it keeps, as shares of a side. The first is no crop.
_CROPS = [(0, 1)] + [(at * cut, 1 - cut) for cut in np.arange(1, 45) / 100 for at in (0, 0.5, 1)]
_TO_FULL_RANGE = 255 / 219
_WINDOW = 24  # frames whose sync is judged together; windows overlap by half
_MAX_OFFSET = 8  # frames
_NOISE, _BAND_NOISE = 0.5, 0.05  # squared errors too small to mean anything, in pixels and in bands

# A mistake is reported if undoing it leaves less than this share of the squared error. A starved
# encoder lags by itself, so "behind" needs more proof, and most of all where few frames move.
_RANGE_FIT, _SHIFT_FIT, _CROP_FIT = 0.45, 0.7, 0.5
_RANGE_EXACT = 0.05  # If another contrast fits better by this share, it was changed on purpose.
_AHEAD_FIT, _BEHIND_FIT, _BEHIND_STILL_FIT = 0.9, 0.75, 0.4
# Or, for an offset, if the error falls at all and the motion's correlation rises by a margin.
_ANY_FIT, _MOTION_FLOOR, _MOTION_MARGIN = 0.99, 0.3, 0.15
_REPEATED = 0.1  # a frame with less than this share of the expected motion is a repeat

_MAX_UNRELATED = 0.25  # the share of frames that may seem unrelated to the reference's
_UNEXPLAINED = 0.5  # in such a frame, the reference leaves this share of the variance,
_RESIDUAL = 6  # and this error,
_WEAK_SLOPE = 0.6  # and its regression on the encode has a slope below this;
_GRAIN, _UNCORRELATED = 8, 0.1  # or both move by more than grain, with a correlation below this


def check_format(encode: av.VideoFrame, reference: av.VideoFrame) -> None:
    """Check the sizes and tags of a pair's first frames."""
    aspect = pixel_aspect(reference)
    stretch = 1 if aspect == 1 else max(aspect, 1 / aspect) * _ROUNDING
    if encode.width * encode.height > reference.width * reference.height * stretch:
        raise VideoError(
            f"The encode ({encode.width}x{encode.height}) is larger than its reference "
            f"({reference.width}x{reference.height}), so the two look swapped. Exchange them, or "
            "scale or pad the reference as the encode was."
        )
    transfers = {encode.color_trc, reference.color_trc} - {_UNTAGGED}
    if len(transfers) > 1 and transfers & _HDR_TRANSFERS:
        raise VideoError(
            "The encode and its reference have different transfer curves, and one is HDR. "
            "Convert the reference as the encode was."
        )


class FieldCheck:
    """Finds an interlaced video beside a deinterlaced or resized one, in frames as decoded.

    Progressive pictures are often tagged as interlaced, so a tag only has FFmpeg look for combing.
    """

    def __init__(self) -> None:
        self._detectors: dict[object, Graph] = {}
        self._combed = [0, 0]
        self._is_resized = False

    def add(self, encode: av.VideoFrame, reference: av.VideoFrame) -> None:
        """Take in the next pair of frames."""
        self._is_resized |= encode.height != reference.height
        tags = encode.interlaced_frame, reference.interlaced_frame
        if not any(tags) or (all(tags) and not self._is_resized):
            return
        for side, frame in enumerate([encode, reference]):
            if (key := (side, frame.width, frame.height, frame.format.name)) not in self._detectors:
                self._detectors[key] = filter_chain(frame, ("idet", _COMBING))
            self._detectors[key].vpush(frame)
            with suppress(BlockingIOError):  # It answers one frame late.
                verdict = self._detectors[key].vpull().metadata["lavfi.idet.single.current_frame"]
                self._combed[side] += verdict in ("tff", "bff")

    def finish(self, frames: int) -> None:
        """Judge the videos, after so many pairs of frames."""
        fewer, more = sorted(self._combed)
        if more > _FEW_COMBED * frames and (fewer <= _FEW_COMBED * more or self._is_resized):
            raise VideoError(
                f"The {'reference' if self._combed[1] == more else 'encode'} is interlaced, and "
                "the other is deinterlaced or resized. Deinterlace it with the same filter, such "
                "as `yadif`, and measure that copy."
            )


class PictureCheck:
    """Takes each pair of converted frames, and then judges the pair of videos."""

    def __init__(self) -> None:
        self._frames = self._judged = self._unrelated = self._stills = 0
        self._window: list[tuple[Pixels, Pixels, bool]] = []
        self._slip: tuple[int, int] | None = None
        self._range = np.zeros(4)
        self._shifted = np.zeros((1 + len(_SHIFTS), 2, 2))
        self._cropped = np.zeros((len(_CROPS), 2))
        self._detail = np.zeros((2, 2, 2))
        self._edges = np.zeros((2, 8))

    def add(self, encode: av.VideoFrame, reference: av.VideoFrame) -> None:
        """Take in the next pair of frames."""
        if len(self._window) == _WINDOW:
            self._judge_window()
            del self._window[: _WINDOW // 2]
        bits = reference.format.components[0].bits
        pair, level = [_luma(frame, bits) for frame in (encode, reference)], 2.0 ** (8 - bits)
        ours, theirs = (_points(luma).ravel() * level for luma in pair)
        # A freeze or a lowered rate is not a mistake, so repeated frames are not judged.
        last = self._window[-1] if self._window else (ours, theirs)
        is_new = bool(_squares(ours - last[0]) >= _REPEATED * _squares(theirs - last[1]))
        self._window.append((ours, theirs, is_new))
        if is_new and self._frames >= _STILL_EVERY * self._stills:
            self._stills += 1
            self._range += _range_errors(*(_regions(luma) * level for luma in pair))
            self._shifted += _shifted_errors(*pair) * level**2
            for axis, turned in enumerate([pair, map(np.transpose, pair)]):
                self._cropped[:, axis] += _cropped_errors(*turned) * level**2
            strips = np.stack([_strips(luma, self._stills) for luma in pair]) * level
            self._detail += [_detail_products(strips), _detail_products(_halved(strips))]
            self._edges += _edges(strips)
        self._frames += 1

    def finish(self, is_larger_file: bool) -> None:
        """Judge the videos. A swap is suspected only if the encode `is_larger_file`."""
        self._judge_window()
        if self._slip:
            start, offset = self._slip
            words = {1: "1 frame", _MAX_OFFSET: "many frames"}
            raise VideoError(
                f"{f'From about frame {start:,}, the' if start else 'The'} encode looks as if it "
                f"runs {words.get(abs(offset), f'{abs(offset)} frames')} "
                f"{'ahead of' if offset > 0 else 'behind'} its reference. Cut both to the same "
                "frames, or encode it again with `-fps_mode passthrough`. The wrong reference "
                "can look the same, and so can an encode that alone is cropped or turned."
            )
        if self._unrelated > _MAX_UNRELATED * self._judged:
            raise VideoError(
                "The encode does not show its reference's pictures. Check that this is the right "
                "reference, and that neither is cropped, turned, frozen or cut differently."
            )
        same, expanded, squeezed, free = self._range / self._stills
        ranged = min(expanded, squeezed)
        if same > 1 and ranged < _RANGE_FIT * same and ranged - free < _RANGE_EXACT * same:
            raise VideoError(
                f"The {'encode' if expanded < squeezed else 'reference'} is in full range and the "
                "other in limited, to judge by their levels, and their tags do not say so. Tag "
                "each with its true range (`-color_range pc`, or `pix_fmt: yuvj420p` for .yuv), or "
                "encode it again."
            )
        errors, cropped = self._shifted / self._stills, self._cropped / self._stills
        is_shifted = np.sum(errors[1:].min(axis=0) < _SHIFT_FIT * errors[0] - 1) >= 2
        if is_shifted or any(cropped.min(axis=0) < _CROP_FIT * cropped[0] - _BAND_NOISE):
            raise VideoError(
                "The encode's picture is shifted, cropped or padded against its reference's. "
                "Crop or pad the reference in the same way."
            )
        if is_larger_file and _looks_swapped(self._detail / self._stills, self._edges):
            raise VideoError(
                "The encode has detail that its reference lacks, so the two look swapped. Exchange "
                "them; or if noise was added on purpose, join its scores with `features:`."
            )

    def _judge_window(self) -> None:
        """Sync is judged a window at a time, so that a frame dropped part way is found."""
        ours, theirs, new = (np.stack(side) for side in zip(*self._window, strict=True))
        ours, theirs = (side - side.mean(axis=1, keepdims=True) for side in (ours, theirs))
        self._judged += int(new.sum())
        self._unrelated += int(np.sum(new & _unrelated(ours, theirs)))
        if not self._slip and (offset := _offset(ours, theirs, new)):
            self._slip = self._frames - len(ours), offset


def _luma(frame: av.VideoFrame, bits: int) -> Luma:
    samples = np.frombuffer(memoryview(frame.planes[0]), "u1" if bits == 8 else "<u2")
    return samples.reshape(frame.height, -1)[:, : frame.width]


def _points(luma: Luma, down: int = 0, across: int = 0) -> Pixels:
    """A sparse grid of pixels, moved by up to two. Its odd step avoids a codec's blocks."""
    step, (height, width) = isqrt(luma.size // _POINTS) | 1, luma.shape
    grid = luma[2 + down : height - 2 + down : step, 2 + across : width - 2 + across : step]
    return grid.astype(np.float32)


def _regions(luma: Luma) -> Pixels:
    """Mean levels over a coarse grid, which blur and sharpening leave alone."""
    height, width = (side // _GRID for side in luma.shape)
    bands = luma[: height * _GRID, : width * _GRID].reshape(_GRID, height, -1)
    return bands.sum(1, dtype=np.uint32).reshape(_GRID, _GRID, width).mean(axis=2) / height


def _range_errors(ours: Pixels, theirs: Pixels) -> list[float]:
    """The squared error if the encode's range is the same, wider or narrower, or any line fits."""
    spread = theirs - theirs.mean()
    line = ours.mean() + spread * np.mean(spread * ours) / (spread.var() + _NOISE)
    guesses = theirs, (theirs - 16) * _TO_FULL_RANGE, theirs / _TO_FULL_RANGE + 16, line
    return [float(np.mean((ours - guess.clip(0, 255)) ** 2)) for guess in guesses]


def _shifted_errors(ours: Luma, theirs: Luma) -> Pixels:
    """The squared error in each quarter of the picture: in place, then at each of `_SHIFTS`."""
    moved = np.stack([_points(theirs, *shift) for shift in [(0, 0), *_SHIFTS]])
    errors = (moved - _points(ours)) ** 2
    height, width = (side // 2 for side in errors.shape[1:])
    return errors[:, : 2 * height, : 2 * width].reshape(-1, 2, height, 2, width).mean(axis=(2, 4))


def _cropped_errors(ours: Luma, theirs: Luma) -> Pixels:
    """For each of `_CROPS`, the variance of the encode's bands that a line on theirs leaves."""
    own, other = (each - each.mean(1, keepdims=True) for each in (_bands(ours, 1), _bands(theirs)))
    return own.var() - (other @ own[0] / own.size).clip(0) ** 2 / (other.var(axis=1) + 1e-6)


def _bands(luma: Luma, crops: int = len(_CROPS)) -> Pixels:
    """For each crop of the rows, the mean levels in `_BANDS` bands, each cut into `_GRID` parts."""
    height, width = luma.shape[0], luma.shape[1] // _GRID
    rows = luma[:, : width * _GRID].reshape(height, _GRID, width).sum(2, dtype=np.uint32) / width
    start, kept = np.transpose(_CROPS[:crops])[..., None]
    cuts = height * (start + kept * np.linspace(0, 1, _BANDS + 1))
    sums = (np.interp(cuts, np.arange(height + 1), np.r_[0, part.cumsum()]) for part in rows.T)
    return np.hstack([np.diff(each) / np.diff(cuts) for each in sums])


def _strips(luma: Luma, turn: int) -> Pixels:
    """Bands of eight rows, spread down the picture and elsewhere at each turn."""
    height, width = luma.shape[0] // _GRID, luma.shape[1] // 8 * 8
    top = 13 * turn % (height - 7)
    bands = luma[: height * _GRID, :width].reshape(_GRID, height, width)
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


def _looks_swapped(detail: Pixels, edges: Pixels) -> bool:
    """Whether the encode has more detail than its reference, and not by sharpening or blocking.

    Sharpening multiplies the detail that is there. An original holds detail that no multiple of
    its encode's explains.
    """
    sharper, much_sharper, amplified, weakened, blockier = 1.025, 3.5, 1.06, 0.85, 1.2  # ratios
    fine, coarse = (products + 0.1 for products in detail)
    restored = coarse[0, 0] > sharper * coarse[1, 1] and coarse[0, 1] < amplified * coarse[1, 1]
    is_unexplained = fine[0, 1] ** 2 < _UNEXPLAINED * fine[0, 0] * fine[1, 1]
    unblurred = fine[0, 0] > much_sharper * fine[1, 1] and is_unexplained
    ours, theirs = edges[:, 7] / (edges[:, :7].mean(axis=1) + 1e-6)  # the steps at block borders
    blocked = coarse[0, 1] < weakened * coarse[1, 1] and ours > blockier * max(theirs, 1)
    return bool(unblurred or (restored and not blocked))


def _unrelated(ours: Pixels, theirs: Pixels) -> Flags:
    """Which frames show another picture, which blur cannot cause, or the scene at another time."""
    own, other, shared = ours.var(axis=1), theirs.var(axis=1), np.mean(ours * theirs, axis=1)
    residual = own - shared.clip(0) ** 2 / (other + 1e-6)
    differs = residual > np.maximum(_UNEXPLAINED * own, _RESIDUAL**2)
    differs &= shared < _WEAK_SLOPE * own
    moves, truths = _changes(ours), _changes(theirs)
    moved, changed = _squares(moves), _squares(truths)
    products, most = (moves * truths).sum(axis=1), np.sqrt(moved * changed)
    # Between its key frames, a starved encoder loses a fine texture's place, but not its motion.
    if not differs.all():
        differs &= products <= _MOTION_FLOOR * most
    uncorrelated = products < _UNCORRELATED * most
    return differs | (uncorrelated & (np.minimum(moved, changed) > _GRAIN**2 * ours.shape[1]))


def _offset(ours: Pixels, theirs: Pixels, new: Flags) -> int:
    """By how many frames the encode is ahead: 0 unless another pairing fits clearly better."""
    count, points = ours.shape
    distances = (_squares(ours)[:, None] + _squares(theirs) - 2 * ours @ theirs.T) / points
    moves, truths = _changes(ours), _changes(theirs)
    moved, changed, products = _squares(moves), _squares(truths), moves @ truths.T
    moving = new & (moved > _REPEATED * moved.mean())
    reach = min(_MAX_OFFSET, (count + 1) // 3)
    found = {}
    for offset in range(-reach, reach + 1):
        at = np.arange(max(0, -offset), count - max(0, offset))
        here, there = distances[at, at] + _NOISE, distances[at, at + offset] + _NOISE
        if there.mean() >= min(_ANY_FIT * here.mean(), here.mean() - _NOISE):
            continue
        bar = (
            _AHEAD_FIT if offset > 0 else _BEHIND_FIT if moving[at].sum() > 2 else _BEHIND_STILL_FIT
        )
        far_nearer = there[moving[at]].sum() < bar * here[moving[at]].sum()
        at = at[1:]
        agrees_here, agrees_there = (
            products[at, to].sum() / (np.sqrt(moved[at].sum() * changed[to].sum()) + 1e-6)
            for to in (at, at + offset)
        )
        moves_alike = agrees_there > max(agrees_here, _MOTION_FLOOR) + _MOTION_MARGIN
        if far_nearer or (len(at) > 1 and moves_alike):
            found[offset] = there.sum() / here.sum()
    return min(found, key=found.__getitem__, default=0)


def _changes(rows: Pixels) -> Pixels:
    return np.diff(rows, axis=0, prepend=rows[:1])


def _squares(rows: Pixels) -> Pixels:
    return np.vecdot(rows, rows)
