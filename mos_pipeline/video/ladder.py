"""Measuring some encodes of one reference, in this process, on one decode of the reference."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import av

from mos_pipeline.video.decoding import Undecodable, Video, frames
from mos_pipeline.video.fingerprint import Fingerprint, Thumbnails
from mos_pipeline.video.libvmaf import Converter, Meter, size_fault
from mos_pipeline.video.likeness import Likeness

# libvmaf keeps about 90 bytes a pixel for each encode, so large frames go a few at a time.
PIXELS_AT_ONCE = 6 * 1920 * 1080
_HDR_TRANSFERS, _UNSPECIFIED = {16, 18}, 2  # FFmpeg's numbers for PQ and HLG, and for no tag.


@dataclass(frozen=True)
class Ladder:
    """A reference and encodes of it, each under its pair's index, and how to measure them."""

    reference: Video
    encodes: dict[int, Video]
    model: str
    fingerprints: bool = False
    threads: int = 1


@dataclass(frozen=True)
class Logged:
    """libvmaf's CSV log of a pair that passed every check."""

    log: bytes
    frame_count: int
    fingerprint: Fingerprint | None


@dataclass(frozen=True)
class Unmeasured:
    """Why a pair has no score, and the remedy. `lasting` is false if another try may succeed."""

    cause: str
    lasting: bool = True


def measure_ladder(ladder: Ladder, folder: Path) -> Iterator[tuple[int, Logged | Unmeasured]]:
    """Yield each encode's result, once. libvmaf's logs pass through `folder`."""
    waiting = dict(ladder.encodes)
    try:
        while waiting:
            for index, result in _one_pass(ladder, waiting, folder):
                del waiting[index]
                yield index, result
    except Undecodable as error:
        unmeasured = Unmeasured(f"Reference: {error.cause}", error.lasting)
        yield from ((index, unmeasured) for index in waiting)


def _one_pass(
    ladder: Ladder, encodes: dict[int, Video], folder: Path
) -> Iterator[tuple[int, Logged | Unmeasured]]:
    """Decode the reference once, for as many of the encodes as memory allows."""
    decoded = frames(ladder.reference)
    first = next(decoded)
    size = first.width, first.height
    if cause := size_fault(first, ladder.model):
        raise Undecodable(cause)
    at_once = max(1, PIXELS_AT_ONCE // (first.width * first.height))
    rungs = {
        index: _Rung(ladder, encodes[index], folder / f"{index}.csv")
        for index in list(encodes)[:at_once]
    }
    convert = Converter(first, first)
    for frame in chain([first], decoded):
        if (frame.width, frame.height) != size:
            raise Undecodable("Its frames change size part way. Scale it to one size.")
        converted = convert(frame)
        for index, rung in list(rungs.items()):
            if unmeasured := rung.advance(converted):
                del rungs[index]
                yield index, unmeasured
        if not rungs:
            return
    for index, rung in rungs.items():
        yield index, rung.finish()


class _Rung:
    """One encode, kept in step with the reference's frames."""

    def __init__(self, ladder: Ladder, encode: Video, log: Path) -> None:
        self._ladder, self._encode, self._log = ladder, encode, log
        self._frames = frames(encode)
        self._count = self._reference_count = 0
        self._likeness = Likeness()
        self._thumbnails = Thumbnails() if ladder.fingerprints else None

    def advance(self, reference: av.VideoFrame) -> Unmeasured | None:
        """Score the next frame, or say why the encode cannot be measured."""
        self._reference_count += 1
        try:
            frame = next(self._frames, None)
        except Undecodable as error:
            return Unmeasured(error.cause, error.lasting)
        if frame is None:
            return None
        if not self._count:
            if cause := _unfit(frame, reference):
                return Unmeasured(cause)
            self._convert = Converter(frame, reference)
            self._meter = Meter(reference, self._ladder.model, self._log, self._ladder.threads)
        self._count += 1
        if self._thumbnails:
            self._thumbnails.add(frame)
        converted = self._convert(frame)
        self._likeness.add(converted, reference)
        self._meter.add(converted, reference)
        return None

    def finish(self) -> Logged | Unmeasured:
        """The result, once the reference has ended."""
        log = self._meter.close()
        try:
            count = self._count + sum(1 for _ in self._frames)
        except Undecodable as error:
            return Unmeasured(error.cause, error.lasting)
        if count != self._reference_count:
            return Unmeasured(
                f"The encode has {count:,} frames and its reference {self._reference_count:,}, so "
                "one is cut short or has another frame rate. Give it a reference with the same "
                "frames, or encode it again with `-fps_mode passthrough`."
            )
        sizes = [video.path.stat().st_size for video in (self._encode, self._ladder.reference)]
        if cause := self._likeness.fault(heavier=sizes[0] > 0.99 * sizes[1]):
            return Unmeasured(cause)
        return Logged(log, count, self._thumbnails.fingerprint() if self._thumbnails else None)


def _unfit(encode: av.VideoFrame, reference: av.VideoFrame) -> str | None:
    """What rules a pair out at its first frames."""
    if encode.width * encode.height > reference.width * reference.height:
        return (
            f"The encode ({encode.width}x{encode.height}) is larger than its reference "
            f"({reference.width}x{reference.height}), so the two look swapped. Exchange them, or "
            "scale or pad the reference as the encode was."
        )
    transfers = {encode.color_trc, reference.color_trc} - {_UNSPECIFIED}
    if len(transfers) > 1 and transfers & _HDR_TRANSFERS:
        return (
            "The encode and its reference have different transfer curves, and one is HDR. "
            "Convert the reference as the encode was."
        )
    return None
