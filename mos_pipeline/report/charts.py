"""Charts as static SVG, drawn from summaries whose size does not depend on the rows."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pygal
from pygal.style import Style

from mos_pipeline.base.outcome import Records

_COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#ca8a04", "#0891b2", "#db2777", "#65a30d")
_INK = "#1f2937"
_MAX_SERIES = len(_COLOURS)
_MAX_BARS = 30
_AXIS = list(range(0, 101, 10))


def data_uri(svg: str) -> str:
    """As an image, an SVG can run no script, whatever names it shows."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def distributions(histograms: Mapping[str, Sequence[int]]) -> str:
    """The histograms of the largest corpora, one under another on a shared axis."""
    largest = sorted(histograms, key=lambda name: -sum(histograms[name]))[:_MAX_BARS]
    names = [name for name in histograms if name in largest and any(histograms[name])]
    floors = {name: len(names) - place for place, name in enumerate(names, 1)}
    chart = _chart(
        pygal.XY,
        height=80 + 44 * len(names),
        x_title="Score on 0-100",
        x_labels=_AXIS,
        y_labels=[{"label": _label(name), "value": floor + 0.3} for name, floor in floors.items()],
        range=(0, len(names)),
        fill=True,
        show_dots=False,
        show_x_guides=True,
    )
    for name, floor in floors.items():
        counts, step = histograms[name], 100 / len(histograms[name])
        tops = [floor + 0.85 * count / max(counts) for count in counts]
        outline = [((at + side) * step, top) for at, top in enumerate(tops) for side in (0, 1)]
        chart.add("", [(0, floor), *outline, (100, floor), (0, floor)])
    return _svg(chart)


def losses(pairs: Records) -> str:
    labels = [f"{pair['corpus']} lost to {pair['lost_to']}" for pair in pairs]
    return _bars(labels, [pair["rows"] for pair in pairs], "Duplicate rows")


def importance(rows: Records) -> str:
    def bar(row: dict[str, Any]) -> dict[str, Any]:
        has_interval = row.get("drop_low") is not None
        interval = (
            {"ci": {"low": row["drop_low"], "high": row["drop_high"]}} if has_interval else {}
        )
        return {"value": row["drop"], **interval}

    ends = [
        0,
        *(row[key] for row in rows for key in ("drop", "drop_low", "drop_high") if key in row),
    ]
    title = "Drop in PLCC when shuffled" + (", with 95% interval" if "drop_low" in rows[0] else "")
    span = (min(ends), max(ends) * 1.05 + 1e-6)
    return _bars([row["feature"] for row in rows], list(map(bar, rows)), title, range=span)


def calibration(
    curve: Sequence[Sequence[float]], points: Mapping[str, Sequence[Sequence[float]]]
) -> str:
    colours = [*_COLOURS[: len(points)], _INK]
    chart = _chart(
        pygal.XY,
        colours,
        height=380,
        x_title="VMAF",
        y_title="Mean score before calibration",
        x_labels=_AXIS,
        show_legend=True,
        legend_at_bottom=True,
        legend_at_bottom_columns=5,
    )
    for name, means in list(points.items())[:_MAX_SERIES]:
        chart.add(_label(name), [tuple(mean) for mean in means], stroke=False, dots_size=4)
    chart.add("common curve", [tuple(point) for point in curve], show_dots=False)
    return _svg(chart)


def _bars(labels: Sequence[str], values: Sequence[object], title: str, **settings: Any) -> str:
    shown = min(len(values), _MAX_BARS)
    chart = _chart(
        pygal.HorizontalBar,
        height=80 + 28 * shown,
        x_title=title,
        show_x_guides=True,
        show_y_guides=False,
        **settings,
    )
    chart.x_labels = [_label(label) for label in labels[:shown]][::-1]
    chart.add("", values[:shown][::-1])
    return _svg(chart)


def _label(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:40])


def _chart(kind: Any, colours: Sequence[str] = _COLOURS, **settings: object) -> Any:
    style = Style(
        background="white",
        plot_background="white",
        foreground=_INK,
        foreground_strong=_INK,
        foreground_subtle="#9ca3af",
        guide_stroke_color="#e5e7eb",
        major_guide_stroke_color="#e5e7eb",
        font_family="system-ui, sans-serif",
        label_font_size=12,
        major_label_font_size=12,
        legend_font_size=12,
        title_font_size=13,
        opacity=0.9,
        stroke_width=2,
        colors=colours,
    )
    defaults = {"width": 900, "height": 300, "show_legend": False, "max_scale": 8}
    return kind(
        style=style,
        js=[],
        no_prefix=True,
        explicit_size=True,
        truncate_label=48,
        truncate_legend=24,
        value_formatter=lambda value: f"{value:,.8g}",
        **(defaults | settings),
    )


def _svg(chart: Any) -> str:
    """Without the date, random id and tooltip data that pygal adds, so that it is repeatable."""
    chart.uuid = "mos"
    svg = chart.render(is_unicode=True)
    return re.sub(r"<!--.*?-->|<script.*?</script>|<desc.*?</desc>", "", svg, flags=re.DOTALL)
