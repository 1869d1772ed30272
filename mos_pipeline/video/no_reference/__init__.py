"""Features from a clip's own pixels. This module names their columns, and imports nothing heavy.

`backbone` runs the network, `weights` finds its file, and `analysis` applies it to a video.
"""

import re

# Cached features are reused while this stays the same. Raise it when a column's values change.
METHOD = 1
CHANNELS = (16, 88, 240, 144, 576, 576)  # of each pooled layer
_PLAIN = ("width", "height", "framerate", "motion", "shake", "frozen_share", "longest_freeze_s")
PLAIN = tuple(f"nr_{name}" for name in _PLAIN)
# Measures of damage, each with the points of 100 that a model assumes one doubling to cost.
DAMAGE = {"nr_noise": 15, "nr_flatness": 12, "nr_blockiness": 10, "nr_softness": 12}
_LAYERS = tuple(
    f"nr_layer{layer}_{statistic}_{channel:03}"
    for statistic in ("mean", "std")
    for layer, channels in enumerate(CHANNELS, 1)
    for channel in range(channels)
)
COLUMNS = (*PLAIN, *DAMAGE, *_LAYERS)
_LAYER = re.compile(r"(nr_layer\d+)_(?:mean|std)_\d+")


def block_of(column: str) -> str | None:
    """The backbone's layer that a column is from, as `nr_layer3`. None for any other column."""
    return match[1] if (match := _LAYER.fullmatch(column)) else None
