"""Opening one video file, and nothing else, for its frames as a player shows them.

Causes do not name the file: the caller knows it, and a cause stays true when it is renamed.
"""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
from av.container import InputContainer
from av.filter import Graph
from av.filter.context import FilterContext

from mos_pipeline.video.raw import RAW_SUFFIX, raw_fault
from mos_pipeline.video.raw import Raw as Raw

# Formats that hold their own frames. Playlists and image sequences would open other files.
FORMATS = (
    "apng,apv,asf,av1,avi,avs2,avs3,dirac,dnxhd,dv,evc,flv,gif,h261,h263,h264,hevc,ivf,live_flv,"
    "m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,ogg,rm,vc1,vvc,wtv,yuv4mpegpipe"
)
# Spaces the frames of a file that states no rate. It is never reported as a fact.
NOMINAL_RATE = 25
_DAMAGED = "The file is damaged or cut short. Copy or encode it again."


@dataclass(frozen=True)
class Video:
    """A video file. `raw` is read only for a .yuv file."""

    path: Path
    raw: Raw | None = None

    @property
    def is_raw(self) -> bool:
        """Whether the file is bare pixels, with no header."""
        return self.path.suffix.lower() == RAW_SUFFIX


class Undecodable(Exception):
    """A video that cannot be read. `lasting` is false if the same bytes may read another time."""

    def __init__(self, cause: str, lasting: bool = True) -> None:
        super().__init__(cause)
        self.cause = cause
        self.lasting = lasting


def frames(video: Video) -> Iterator[av.VideoFrame]:
    """Yield at least one frame, upright, with times that start at zero and increase.

    Raises `Undecodable` at the first sign of damage, which may come after some frames.
    """
    with opened(video) as stream:
        yield from stream_frames(stream)


@contextmanager
def opened(video: Video) -> Iterator[av.VideoStream]:
    """The file's video stream. Failures to read it, inside the block too, are `Undecodable`."""
    try:
        with _container(video) as container:
            cover = av.stream.Disposition.attached_pic
            streams = [each for each in container.streams.video if not each.disposition & cover]
            if not streams or streams[0].codec_context is None:
                raise Undecodable("The file holds no video that FFmpeg decodes. Convert it to y4m.")
            # Files are spread over the cores, and threads would hide the signs of damage.
            streams[0].codec_context.thread_count = 1
            yield streams[0]
    except (OSError, MemoryError) as error:
        reason = getattr(error, "strerror", None) or "out of memory"
        cause = f"The file could not be read ({reason}). Check it, and run again."
        raise Undecodable(cause, lasting=False) from error
    except av.FFmpegError as error:
        raise Undecodable(_DAMAGED) from error


def stream_frames(stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """`frames`, for a stream that is already `opened`."""
    decoded = _timed(_decoded(stream), stream)
    first = next(decoded, None)
    if first is None:
        raise Undecodable("The file holds no frames. Copy or encode it again.")
    turns = _turns(first)
    if not turns:
        yield from chain([first], decoded)
        return
    graph = Graph()
    graph.threads = 1
    graph.link_nodes(add_source(graph, first), *(graph.add(*turn) for turn in turns))
    for frame in chain([first], decoded):
        graph.vpush(frame)
        yield graph.vpull()


def add_source(graph: Graph, like: av.VideoFrame) -> FilterContext:
    """Give a filter graph an input for such frames. Unlike `add_buffer`, it keeps their range."""
    return graph.add(
        "buffer",
        video_size=f"{like.width}x{like.height}",
        pix_fmt=like.format.name,
        time_base=str(like.time_base),
        colorspace=str(like.colorspace),
        range=str(like.color_range),
    )


def _container(video: Video) -> InputContainer:
    if not video.path.stat().st_size or not video.path.is_file():
        raise Undecodable("The file is empty. Copy or encode it again.")
    options = _raw_options(video.path, video.raw or Raw()) if video.is_raw else {}
    options |= {"protocol_whitelist": "file", "format_whitelist": f"{FORMATS},rawvideo"}
    try:
        return av.open(
            f"file:{video.path}",
            mode="r",
            format="rawvideo" if video.is_raw else None,
            container_options=options,
            metadata_errors="replace",
        )
    except (av.error.InvalidDataError, av.error.ArgumentError, av.error.EOFError) as error:
        raise Undecodable(
            "The file is not a video, or is cut short. Put the whole video itself in its place, "
            "not a playlist or a link."
        ) from error


def _raw_options(path: Path, raw: Raw) -> dict[str, str]:
    if cause := raw_fault(path, raw):
        raise Undecodable(
            f"{cause} Give its width, height and pix_fmt under `raw:`, or in columns so named."
        )
    return {
        "video_size": f"{raw.width}x{raw.height}",
        "pixel_format": str(raw.pix_fmt),
        "framerate": str(raw.framerate or NOMINAL_RATE),
    }


def _decoded(stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    assert isinstance(stream.container, InputContainer)
    frame = None
    for packet in stream.container.demux(stream):
        if packet.size or packet.pts is None:
            for frame in stream.decode(packet):
                if frame.is_corrupt:
                    raise Undecodable(_DAMAGED)
                yield frame
        elif frame:  # Theora repeats a frame with an empty packet, which its decoder rejects.
            frame.pts = packet.pts
            yield frame


def _timed(decoded: Iterable[av.VideoFrame], stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Keep the file's spacing of frames, and step by its rate where times are absent or go back."""
    tick = stream.time_base or Fraction(1, 90_000)
    step = max(1, round(1 / (tick * (stream.guessed_rate or NOMINAL_RATE))))
    now, before = -step, None
    for frame in decoded:
        stated = frame.pts
        gap = 0 if stated is None or before is None else stated - before
        now, before = now + (gap if gap > 0 else step), stated
        frame.time_base, frame.pts = tick, now
        yield frame


def _turns(frame: av.VideoFrame) -> list[tuple[str, str | None]]:
    """The filters that apply a frame's display matrix: quarter turns and mirrors."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    sideways = abs(b) > abs(a)
    across, down = (c, b) if sideways else (a, d)
    wanted = {"transpose": sideways, "hflip": across < 0, "vflip": down < 0}
    turns: list[tuple[str, str | None]] = [(name, None) for name in wanted if wanted[name]]
    # A flipped frame is stored bottom up until it is copied.
    finish = [("copy", None), ("sidedata", "delete:DISPLAYMATRIX"), ("buffersink", None)]
    return turns + finish if turns else []
