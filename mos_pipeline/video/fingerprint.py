"""What a video shows, in a few kilobytes that survive re-encoding, rescaling and cropping.

Eight thumbnails a second lose their borders, and have their contrast evened out so that a logo
counts for no more than its area. Each then gives the signs of its lowest DCT coefficients, at a
few zooms. Flat frames give nothing.
"""

import io
import struct
from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from mos_pipeline.video.decoding import Video, frames

# Stored fingerprints are reused while this stays the same. Raise it when their bytes change.
METHOD = 1
BITS = 256
ZOOMS = (1.0, 0.9, 0.8)

_RATE = 8
_MOST_THUMBNAILS = 2048  # past which the rate is halved, as often as it takes
_SIDE = 128  # of a thumbnail
_GRID = 32  # cells along each side of the picture that is hashed
_NOISE = 2.0  # grey levels that an encoder may add to a flat area
_LEAST_DETAIL = 0.12  # the share of a frame that must be more than noise
_HEADER = struct.Struct("<I")

Codes = NDArray[np.uint8]
Pictures = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """`codes` is [frame, zoom, byte], with no frames for a flat clip. `jpeg` is one frame."""

    codes: Codes
    jpeg: bytes

    def to_bytes(self) -> bytes:
        """The form in which a fingerprint is stored. Equal fingerprints give equal bytes."""
        return _HEADER.pack(self.codes.size) + self.codes.tobytes() + self.jpeg

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `to_bytes`."""
        [size] = _HEADER.unpack_from(data)
        codes = np.frombuffer(data, np.uint8, size, _HEADER.size)
        return cls(codes.reshape(-1, len(ZOOMS), BITS // 8), data[_HEADER.size + size :])


class Thumbnails:
    """Collects a fingerprint from frames that are being decoded anyway."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        self._planes: list[Pictures] = []
        self._rate, self._slot = float(_RATE), -1
        self._aspect = 1.0

    def add(self, frame: av.VideoFrame) -> None:
        """Take the next frame, as `decoding.frames` yields it. It is neither kept nor changed."""
        slot = int(frame.time * self._rate)
        if slot <= self._slot:
            return
        self._slot, self._aspect = slot, frame.width / frame.height
        small = self._scaler.reformat(
            frame, _SIDE, _SIDE, "yuv420p", interpolation="AREA", threads=1
        )
        self._planes.append(small.to_ndarray().astype(np.uint8))
        if len(self._planes) > _MOST_THUMBNAILS:
            self._planes, self._rate, self._slot = self._planes[::2], self._rate / 2, slot // 2

    def fingerprint(self) -> Fingerprint:
        """The fingerprint of the frames so far, of which there must be at least one."""
        codes, shown = picture_codes(np.stack([planes[:_SIDE] for planes in self._planes]))
        typical = shown[len(shown) // 2] if len(shown) else 0
        return Fingerprint(codes, _jpeg(self._planes[typical], self._aspect))


def fingerprint(video: Video) -> Fingerprint:
    """Decode a video once for its fingerprint. Raises `Undecodable`."""
    thumbnails = Thumbnails()
    for frame in frames(video):
        thumbnails.add(frame)
    return thumbnails.fingerprint()


def picture_codes(grey: Pictures) -> tuple[Codes, NDArray[np.intp]]:
    """The codes of those grey pictures that are not flat, and which pictures they are."""
    grey = _inside_borders(grey)
    views = [_detail(grey, zoom) for zoom in ZOOMS]
    shown = np.flatnonzero((views[0][1] > _NOISE).mean(axis=(1, 2)) >= _LEAST_DETAIL)
    even = np.stack([detail / (contrast + _NOISE) for detail, contrast in views], axis=1)[shown]
    cosines = np.cos(np.outer(np.arange(_GRID), np.arange(_GRID) + 0.5) * np.pi / _GRID)
    spectrum = (cosines @ even @ cosines.T).reshape(len(shown), len(ZOOMS), _GRID**2)
    frequency = np.square(np.indices((_GRID, _GRID))).sum(axis=0).ravel()
    # The slowest few were taken out with the local mean.
    lowest = np.argsort(frequency, kind="stable")[4 : 4 + BITS]
    return np.packbits(spectrum[..., lowest] > 0, axis=-1), shown


def _inside_borders(grey: Pictures) -> Pictures:
    """Cut off plain bars that face each other throughout the clip."""
    for _ in range(2):
        plain = (np.ptp(grey, axis=2) <= 4 * _NOISE).mean(axis=0) > 0.9
        bar = min(plain.argmin(), plain[::-1].argmin())
        grey = grey[:, bar : len(plain) - bar].transpose(0, 2, 1)
    return grey


def _detail(grey: Pictures, zoom: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The middle of each picture on the grid, less its local mean; and its local contrast."""
    down, across = (_shrinking(side, zoom) for side in grey.shape[1:])
    small = np.stack([down @ picture @ across.T for picture in grey])
    wide, narrow = _blur(np.arange(_GRID), _GRID, 3.0), _blur(np.arange(_GRID), _GRID, 1.5)
    detail = small - wide @ small @ wide.T
    return detail, np.sqrt(narrow @ np.square(detail) @ narrow.T)


def _shrinking(side: int, zoom: float) -> NDArray[np.float64]:
    cell = side * zoom / _GRID
    centres = (side - 1) / 2 + (np.arange(_GRID) - (_GRID - 1) / 2) * cell
    return _blur(centres, side, max(cell / 2, 0.5))


def _blur(centres: NDArray[np.number], side: int, sigma: float) -> NDArray[np.float64]:
    """The matrix that takes a Gaussian mean of a line of pixels around each centre."""
    weights = np.exp(-np.square((np.arange(side) - centres[:, None]) / sigma) / 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _jpeg(planes: Pictures, aspect: float) -> bytes:
    size = [max(1, round(160 * min(1, ratio))) for ratio in (aspect, 1 / aspect)]
    colours = av.VideoFrame.from_ndarray(planes, "yuv420p").to_ndarray(format="rgb24", threads=1)
    file = io.BytesIO()
    Image.fromarray(colours).resize(size).save(file, "JPEG", quality=60, optimize=True)
    return file.getvalue()
