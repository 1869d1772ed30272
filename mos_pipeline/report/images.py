"""The page's images: scatter plots, and frames of the clips on which a predictor is most wrong.

A plot is SVG that is legible on a phone and on a light or a dark page. Names never enter it: they
are captions in the page, where they can wrap. For the same reason bars and histograms are rows of a
table there.
"""

import base64
import io
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base.outcome import Records
from mos_pipeline.store.names import UNIFIED_PARQUET
from mos_pipeline.store.step import Work

Points = Sequence[Sequence[float]]

_GREY, _BLUE, _ORANGE = "#7d8696", "#3b82f6", "#ea7c1c"
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "mos-pipeline",  # so that the same points give the same bytes
    **dict.fromkeys(["axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _GREY),
}


def scatter(points: Points, curves: Iterable[Points], x_label: str, y_label: str) -> str:
    """The address of an image of these points, with curves through them."""
    from matplotlib import figure, rc_context  # takes half a second, which most pages can save

    with rc_context(_STYLE):
        plot = figure.Figure(figsize=(3, 2.6))
        axes = plot.add_axes((0.19, 0.18, 0.76, 0.79), xlabel=x_label, ylabel=y_label)
        alpha = 0.9 if len(points) < 60 else 0.45
        axes.plot(*zip(*points, strict=True), ".", color=_BLUE, alpha=alpha, markeredgewidth=0)
        for curve in curves:
            axes.plot(*zip(*sorted(map(tuple, curve)), strict=True), color=_ORANGE)
        axes.locator_params(nbins=4)
        plot.savefig(svg := io.BytesIO(), format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def add_pictures(work: Work, clips: Records) -> None:
    """Give each clip that has a video a `picture`: the frame after a second, past any fade."""
    from mos_pipeline.video.cache import frame_at, video_files  # loads PyAV
    from mos_pipeline.video.decoding import RAW_FIELDS

    is_wanted = pc.field("src").isin([clip["src"] for clip in clips])
    columns = ["corpus_source", "src", "video_path", *RAW_FIELDS]
    rows = pq.read_table(work.published(UNIFIED_PARQUET), columns=columns, filters=is_wanted)
    named = {(row["corpus_source"], row["src"]): row for row in rows.to_pylist()}
    found = {
        at: (file, row)
        for at, clip in enumerate(clips)
        if (row := named[clip["corpus"], clip["src"]])["video_path"]
        for file in work.inputs.find(row["video_path"])
    }
    for at, video in video_files(work.inputs, found).items():
        clips[at]["picture"] = frame_at(work.inputs.cache, video, 1)
