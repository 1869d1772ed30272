"""A clip's no-reference features, collected from frames that are being decoded anyway."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, ColorTrc, Interpolation, VideoReformatter
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mos_pipeline.video.cache import FAILED, unpacked
from mos_pipeline.video.decoding import Analysis, Video, VideoError, pixel_aspect
from mos_pipeline.video.no_reference import COLUMNS, DAMAGE, METHOD
from mos_pipeline.video.no_reference.backbone import pooled
from mos_pipeline.video.no_reference.weights import find_weights
from mos_pipeline.video.worker import analyse_all

_SAMPLE_SECONDS = 1.3  # a whole second would fall on every key frame, which looks best
_MOST_PIXELS, _OVERVIEW_PIXELS = 512**2, 352**2  # that the backbone sees unscaled, and scaled
_TILES, _CODING_BLOCK = 2, 16  # tiles along each side of a larger frame, and the grid they start on
_TILE_STEPS = (0.618, 0.414)  # no simple fractions, so that a tile's places do not repeat
_MOST_STRETCH = 4  # of an anamorphic pixel
_UNTAGGED, _MOST_SD_PIXELS = 2, 1024 * 576  # players take larger, untagged video for BT.709
_TO_RGB = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_SIDE, _MOST_SHIFT = 128, 12  # samples along each side of a frame, and how many it may move by
_SHIFT_COST = 0.01  # squared grey levels a sample, so that the noise in a flat frame is no shift
# A frame repeats if no region, of so many samples a side, changes by so many grey levels.
_REGION, _REPEAT = 8, 1
_FRAMES_AT_ONCE = 16
_HELD = 1.5  # frame times for which a picture must stay to be frozen
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLACK, _WHITE = 16, 240  # beyond these lie bars and clipped light, which can show no detail
_NOISE_GAIN = 1.6  # the mean diagonal difference in Gaussian noise of deviation 1


class ClipFeatures:
    """Collects `COLUMNS` as float32. A clip that has none still gets its other analyses."""

    def __init__(self, weights: Path) -> None:
        self._weights, self._motion = weights, _Motion()
        self._converters = VideoReformatter(), VideoReformatter()
        self._total, self._samples, self._slot = np.zeros(1), 0, -1
        self._damage: list[NDArray[Any]] = []
        self._cause = ""

    def add(self, frame: av.VideoFrame) -> None:
        """Take the next frame, as `decoding.frames` yields it."""
        aspect = float(pixel_aspect(frame))
        if frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            self._cause = "It is HDR, which the backbone does not know. Tone-map it to BT.709."
        elif max(aspect, 1 / aspect) > _MOST_STRETCH:
            self._cause = f"Its pixel aspect ratio, {aspect:g}, cannot be right. Correct it."
        if self._cause:
            return
        if not self._samples:  # A player keeps its window, whatever size later frames have.
            width, height = frame.width * max(aspect, 1), frame.height / min(aspect, 1)
            self._size = round(width), round(height)
        self._motion.add(frame)
        if (slot := int(frame.time / _SAMPLE_SECONDS)) > self._slot:
            views = list(self._views(frame))
            layers = [pooled(self._weights, tiles) for tiles in views]
            self._total = self._total + np.mean(layers, axis=0).ravel()
            self._damage.append(_damage(views[-1]))
            self._samples, self._slot = self._samples + 1, slot

    def _views(self, frame: av.VideoFrame) -> Iterator[list[NDArray[np.uint8]]]:
        """The tiles of a small overview of all of the frame, and then those at its own size."""
        is_hd = frame.colorspace == _UNTAGGED and frame.width * frame.height > _MOST_SD_PIXELS
        matrix = Colorspace.ITU709 if is_hd else None
        scales = sorted({1, min(1, (_OVERVIEW_PIXELS / prod(self._size)) ** 0.5)})
        has_alpha = frame.format.has_palette or frame.format.components[-1].is_alpha
        layout = "rgba" if has_alpha else "rgb24"
        for scale, converter in zip(scales, self._converters, strict=False):
            width, height = (max(1, round(side * scale)) for side in self._size)
            rgb = converter.reformat(
                frame, width, height, layout, matrix, interpolation=_TO_RGB, threads=1
            ).to_ndarray()
            if has_alpha:  # on black, as a player shows it
                rgb = (rgb[..., :3] * (rgb[..., 3:] / 255)).round().astype(np.uint8)
            yield _tiles(rgb, self._samples)

    def result(self) -> bytes:
        """The values, or the cause in the form that the cache keeps a failure."""
        if self._cause:
            return FAILED + self._cause.encode()
        values = [*self._size, *self._motion.result(), *np.median(self._damage, axis=0)]
        # Signed roots, so that the few channels which fire strongly do not outweigh the rest.
        layers = np.sign(self._total) * np.sqrt(np.abs(self._total) / self._samples)
        return np.append(values, layers).astype("<f4").tobytes()


class _Motion:
    """How a clip moves and stalls, from a sparse grid of every frame's luma."""

    def __init__(self) -> None:
        self._sampler = VideoReformatter()
        self._times: list[float] = []
        self._lumas: list[NDArray[Any]] = []
        self._steps: list[NDArray[Any]] = []

    def add(self, frame: av.VideoFrame) -> None:
        if len(self._lumas) == _FRAMES_AT_ONCE:
            self._steps.append(_steps(self._lumas))
            del self._lumas[:-1]
        grid = self._sampler.reformat(frame, _SIDE, _SIDE, "gray", interpolation="POINT", threads=1)
        self._lumas.append(grid.to_ndarray().astype(np.int16))
        self._times.append(frame.time)

    def result(self) -> list[float]:
        """The frame rate, motion, shake, frozen share and longest freeze: all 0 for a picture."""
        if len(times := np.array(self._times)) < 2:
            return [0] * 5
        change, most, *shifts = np.hstack([*self._steps, _steps(self._lumas)])
        usual, is_new = np.median(np.diff(times)), most >= _REPEAT
        held = np.diff([0, *times[1:][is_new], end := times[-1] + usual])
        frozen = np.where(held > _HELD * usual, held - usual, 0)
        jolts = 100 / _SIDE * np.hypot(*np.diff(np.array(shifts)[:, is_new]))
        shake = jolts.mean() if len(jolts) else 0
        return [len(change) / times[-1], change.mean(), shake, frozen.sum() / end, frozen.max()]


def _steps(lumas: list[NDArray[Any]]) -> NDArray[Any]:
    """From frame to frame: the mean change, that of the region that changes most, and the shift."""
    grids = np.array(lumas, np.float32)
    changes, ones = np.diff(grids, axis=0), np.full(_SIDE, 1 / _SIDE, np.float32)
    cells = np.repeat(np.eye(_SIDE // _REGION, dtype=np.float32), _REGION, axis=1) / _REGION
    most = np.abs(cells @ changes @ cells.T).max(axis=(1, 2))
    shifts = _shifts(ones @ grids), _shifts(grids @ ones)
    return np.array([np.abs(changes).mean(axis=(1, 2)), most, *shifts], np.float64)


def _shifts(profiles: NDArray[Any]) -> NDArray[Any]:
    """How far each profile has moved, by least squares, and a parabola for the fraction."""
    windows = sliding_window_view(profiles, _SIDE - 2 * _MOST_SHIFT, axis=1)
    costs = (windows[1:] - windows[:-1, _MOST_SHIFT, None]).var(axis=2)
    costs += _SHIFT_COST * np.abs(np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1))
    best = costs[:, 1:-1].argmin(axis=1) + 1
    left, middle, right = (costs[np.arange(len(best)), best + side] for side in (-1, 0, 1))
    curvature = np.maximum(left + right - 2 * middle, np.abs(left - right)).clip(_SHIFT_COST)
    return best - _MOST_SHIFT + (left - right) / (2 * curvature)


def _tiles(rgb: NDArray[Any], sample: int) -> list[NDArray[np.uint8]]:
    """The whole frame or, of a large one, an unscaled tile from each quarter, at moving places."""
    share = (_MOST_PIXELS / rgb[..., 0].size) ** 0.5
    if share >= 1:
        return [rgb]
    spans = []
    for length, step in zip(rgb.shape[:2], _TILE_STEPS, strict=True):
        cell, place = length / _TILES, (0.5 + sample * step) % 1 * (1 - share)
        starts = ((np.arange(_TILES) + place) * cell).astype(int) // _CODING_BLOCK * _CODING_BLOCK
        spans.append([slice(start, start + max(1, int(cell * share))) for start in starts])
    return [rgb[span] for span in product(*spans)]


def _damage(tiles: list[NDArray[np.uint8]]) -> NDArray[Any]:
    """`DAMAGE`, in doublings. An encoder drops diagonal detail first, and noise adds it."""
    luma, side = (np.array(tiles) @ _LUMA).round(), _CODING_BLOCK
    rows, columns = ((length - 2) // side for length in luma.shape[1:])
    if min(rows, columns) < 1:
        return np.zeros(len(DAMAGE))

    def by_block(values: NDArray[Any]) -> NDArray[Any]:
        whole = np.abs(values[:, : rows * side, : columns * side])
        return whole.reshape(len(luma), rows, side, columns, side).mean(axis=(2, 4))

    shown = ((light := by_block(luma)) > _BLACK) & (light < _WHITE)
    shown |= not shown.any()
    near = np.diff(np.diff(luma, axis=1), axis=2)
    far = luma[:, 2:, 2:] - luma[:, 2:, :-2] - luma[:, :-2, 2:] + luma[:, :-2, :-2]
    fine, coarse = by_block(near)[shown], by_block(far)[shown]
    # In the calmest blocks, noise differs as much at one pixel as at two, and texture half as much.
    noise = max(2 * np.quantile(fine, 0.1) - np.quantile(coarse, 0.1), 0) / _NOISE_GAIN
    flatness = 1 / (by_block(near != 0)[shown].mean() + 0.01)
    straight = sum(by_block(np.diff(luma, 2, axis))[shown].mean() for axis in (1, 2))
    blockiness = (straight + 0.02) / (fine.mean() + 0.01)
    steps = [np.quantile(np.abs(np.diff(luma[:, ::4, ::4], 1, axis)), 0.999) for axis in (1, 2)]
    return np.log2([1 + noise, flatness, blockiness, 256 / (1 + np.mean(steps))])


def no_reference(weights: Path, digest: str) -> Analysis:
    """The analysis with these weights, which have this SHA-256."""
    return Analysis("no_reference", [METHOD, len(COLUMNS), digest], partial(ClipFeatures, weights))


def measure_videos(
    videos: Sequence[Video], digest: str, path: str | None
) -> Iterator[tuple[int, dict[str, float] | VideoError]]:
    """Each video's index and features, in any order. `find_weights` looks for the weights."""
    analysis = no_reference(find_weights(digest, path), digest)
    for index, results in analyse_all(videos, [analysis]):
        stored = results if isinstance(results, VideoError) else unpacked(results[analysis.name])
        if isinstance(stored, VideoError):
            yield index, stored
        else:
            yield index, dict(zip(COLUMNS, np.frombuffer(stored, "<f4").tolist(), strict=True))
