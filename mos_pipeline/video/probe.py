"""What a video file says about itself, at the cost of decoding one frame."""

from dataclasses import dataclass

import av

from mos_pipeline.video.decoding import Video, opened, stream_frames


@dataclass(frozen=True)
class VideoFacts:
    """A video's size when upright, mean rate, length and format; None where it does not say."""

    width: int
    height: int
    framerate: float | None
    duration_s: float | None
    pix_fmt: str


def probe(video: Video) -> VideoFacts:
    """Read a video's facts, or raise `Undecodable`."""
    with opened(video) as stream:
        first = next(stream_frames(stream))
        rate, seconds = _timing(video, stream)
        pix_fmt = (stream.codec_context.format or first.format).name
        return VideoFacts(first.width, first.height, rate, seconds, pix_fmt)


def _timing(video: Video, stream: av.VideoStream) -> tuple[float | None, float | None]:
    """The rate and the length, without the 25 frames a second that FFmpeg assumes."""
    container = stream.container
    assert isinstance(container, av.container.InputContainer)
    if video.raw and video.is_raw:
        stated = video.raw.framerate
        return stated, stream.duration / stated if stated and stream.duration else None
    if av.format.Flags.no_timestamps in av.format.Flags(container.format.flags):
        return float(stream.codec_context.framerate or 0) or None, None
    rate = float(stream.average_rate or stream.base_rate or 0) or None
    if stream.duration and stream.time_base:
        return rate, float(stream.duration * stream.time_base)
    return rate, container.duration / av.time_base if container.duration else None
