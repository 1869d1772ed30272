"""Synthetic tests whose clips are named in the many ways that labs name them."""

import re
from itertools import product

import numpy as np
import pandas as pd

from mos_pipeline_tests.draft.folders import SOURCES

_WORDS = [*SOURCES, "tennis", "fox", "crowd", "ducks", "rush", "sky", "tree", "tractor", "river"]
_WORDS += ["station", "mobile", "shields", "dance", "water", "sparks", "meadow", "harbour", "city"]
_ENDS = ["joy", "run", "cross", "hour", "bed", "night", "view", "walk", "off", "bird", "pan", "cut"]
_STEPS = {
    "rate": ["400k", "1200k", "3000k", "5800k", "9000k", "15000k"],
    "mbps": ["0.5Mbps", "1.5Mbps", "4Mbps", "8Mbps", "12Mbps", "20Mbps"],
    "qp": ["qp42", "qp37", "qp32", "qp27", "qp22", "qp17"],
    "crf": ["crf 44", "crf 38", "crf 32", "crf 26", "crf 20", "crf 14"],
    "level": ["1", "2", "3", "4", "5", "6"],
    "word": ["lowest", "low", "mid", "high", "best", "ref"],
}
_SIZES = ["240p", "360p", "540p", "720p", "1080p", "2160p"]
_KINDS = [["h264", "hevc", "av1"], ["x264", "vp9"], ["blur", "noise", "packet loss"], ["x265"]]


def _sources(rng, count):
    words = [*rng.permutation(_WORDS)][:count]
    return {
        0: words,
        1: [f"{word} {rng.choice(_ENDS)}" if rng.random() < 0.6 else word for word in words],
        2: [f"{words[at // 2]} {_ENDS[at % 12]}" for at in range(4)] + words[4:],
        3: [f"src{at + 1:02}" for at in range(count)],
        4: [f"clip {at + 1:02}" for at in range(count)],
        5: [f"{words[0]}1", f"{words[0]}2", *words[2:]],
    }[rng.integers(6)]


def named_test(seed):
    """A table of `clip`, `mos` and the true `source`."""
    rng = np.random.default_rng(seed)
    sources, steps = _sources(rng, rng.choice([6, 8, 12, 24])), rng.integers(3, 7)
    kinds = _KINDS[rng.integers(4)] if rng.random() < 0.7 else [""]
    habit = rng.choice([*_STEPS, "own rates", "own numbers"])
    parts = ["source", "step", "kind"] + ["size"] * (rng.random() < 0.4)
    parts = [*rng.permutation(parts)] if rng.random() < 0.5 else parts
    mark = rng.choice(["_", "_", "_", "-", ".", " ", ""])
    prefix, suffix = (rng.choice(["", "", "", word]) for word in ("lab", "8bit"))
    folder = rng.choice(["", "", "", "videos/", "{kind}/" * bool(kinds[0]), "{source}/"])
    extension, share = rng.choice([".mp4", ".mp4", ".yuv", ""]), rng.choice([1, 1, 0.7])
    ease, rows = rng.normal(0, 0.3, len(sources)), []
    for (at, source), kind, step in product(enumerate(sources), kinds, range(steps)):
        rate = int(300 * 2**step * (1 + 0.037 * at))
        own = _STEPS.get(habit, [f"{rate}kbps" if habit == "own rates" else str(rate)] * 6)[step]
        said = {"source": source, "kind": kind, "step": own, "size": _SIZES[step]}
        words = " ".join([prefix, *map(said.get, parts), suffix]).split()
        camel = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(map(str.capitalize, words)))
        name = mark.join(words) if mark else camel.replace(" ", "_")
        mos = np.clip(1.5 + 3 * step / (steps - 1) + ease[at] + rng.normal(0, 0.25), 1, 5)
        if rng.random() < share:
            rows.append((folder.format(**said) + name + extension, round(mos, 2), source))
    return pd.DataFrame(rows, columns=["clip", "mos", "source"]).drop_duplicates("clip")
