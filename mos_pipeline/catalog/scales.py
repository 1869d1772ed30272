"""Rating scales, and all that is known about the built-in corpora."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from mos_pipeline.base.statistics import Floats
from mos_pipeline.manifest import Corpus


@dataclass(frozen=True)
class Scale:
    """A corpus's rating range, mapped affinely onto 0-100."""

    label: str
    worst: float
    best: float
    slack: float = 0.05

    @property
    def slope(self) -> float:
        """Points on 0-100 for each native point."""
        return 100 / (self.best - self.worst)

    @property
    def span(self) -> str:
        """The two ends, as in `1-5`."""
        return "{:g}-{:g}".format(*sorted((self.worst, self.best)))

    @property
    def setting(self) -> dict[str, float]:
        """This range, as the manifest states it under `scale`."""
        return {"min": float(min(self.worst, self.best)), "max": float(max(self.worst, self.best))}

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest score accepted."""
        low, high = sorted((self.worst, self.best))
        return round(low - self.slack, 12), round(high + self.slack, 12)

    def excludes(self, scores: Floats) -> NDArray[np.bool_]:
        """Which scores lie outside the bounds."""
        low, high = self.bounds
        return (scores < low) | (scores > high)


@dataclass(frozen=True)
class BuiltIn:
    """A published corpus. Headers are normalised, and listed in order of preference."""

    citation: str
    scale: Scale
    scale_if_small: Scale | None = None  # applies when the entry's median score is 5 or less
    scale_if_dmos: Scale | None = None  # applies when the score's column is named DMOS
    names: tuple[str, ...] = ()  # headers for the clip's name, tried before the usual ones
    name_parts: tuple[str, ...] = ()  # headers that together name a clip
    scores: tuple[str, ...] = ()
    spreads: tuple[str, ...] = ()
    sheet: str | None = None  # of its published workbook
    bare_name: str | None = None  # captures, from a file name, the `src` that all layouts share
    test_files: str | None = None  # matches the names of its label files that are all test clips
    sources: tuple[tuple[str, str], ...] = ()  # a namespace, and a pattern for the id in a name


ACR = Scale("1-5-acr", 1, 5)
PERCENT_ACR = Scale("0-100-acr", 0, 100)
_FLICKR_FILE = r"^(?:.*/)?(?:orig_)?(\d+)(?:[_.].*)?$"

SCALE_CONVERSIONS = {
    "konvid-1k": BuiltIn(
        "Hosu et al., The Konstanz Natural Video Database (KoNViD-1k), QoMEX 2017",
        ACR,
        names=("flickrid", "src", "filename"),
        bare_name=r"^(?:.*/)?(\d+)(?:_.*)?\.mp4$",
        sources=(("flickr", _FLICKR_FILE),),
    ),
    "konvid-150k": BuiltIn(
        "Götz-Hahn et al., KonVid-150k, IEEE Access 2021",
        ACR,
        scores=("videoscore",),
        test_files=r"(?i)150k[-_]?b(?![a-z])",  # set B is held out; models are trained on set A
        sources=(("flickr", _FLICKR_FILE),),
    ),
    "lsvq": BuiltIn(
        "Ying et al., Patch-VQ, CVPR 2021",
        PERCENT_ACR,
        scale_if_small=ACR,
        bare_name=r"^(?:.*/)?((?:(?:yfcc|ia)-batch\d+|backup\d*)/.+)\.mp4$",
        test_files=r"(?i)^(?!.*train).*(?<![a-z])(test|1080p)",
        sources=(
            ("flickr", r"(?:^|/)Flickr-(\d+)(?:\.mp4)?$"),
            ("archive", r"(?:^|/)(?:ia-batch\d+|backup2)/(.+?)(?:\.mp4)*$"),
        ),
    ),
    "youtube-ugc": BuiltIn(
        "Wang et al., YouTube UGC Dataset for Video Compression Research, MMSP 2019",
        ACR,
        names=("src", "vid"),
        scores=("mosfull",),
        spreads=("stdfull",),
        sheet="MOS",
        bare_name=r"^(?:.*/)?([A-Za-z]+_\d+P-[0-9a-f]{4})[_.].*$",
    ),
    "waterloo-ivc-4k": BuiltIn(
        "Li, Duanmu, Liu and Wang, AVC, HEVC, VP9, AVS2 or AV1? A Comparative Study of "
        "State-of-the-art Video Encoders on 4K Videos, 2019",
        Scale("0-100-dcr", 0, 100),
        name_parts=("encoder", "videonumber", "resolution", "distortionlevel"),
        sources=(("waterloo", r"^[^_]+_0*(\d+)_[^_]+_\d+$"),),
    ),
    "netflix-public": BuiltIn(
        "Netflix, the Netflix Public Dataset, github.com/Netflix/vmaf",
        Scale("vmaf", 0, 100),
        # 20 times a score against the hidden reference, which may pass either end of 1-5.
        scale_if_dmos=Scale("20-100-dmos", 20, 100, slack=20),
        scores=("dmos", "score", "vmaf"),
        sources=(("content", r"^(?:.*/)?([A-Za-z]\w*?)_\d+(?:fps|_\d+_\d+)(?:\.\w+)?$"),),
    ),
    "live-vqc": BuiltIn(
        "Sinno and Bovik, Large-Scale Study of Perceptual Video Quality, IEEE TIP 2019",
        PERCENT_ACR,
    ),
}


def likely_scale(lowest: float, highest: float) -> Scale:
    """The smallest of the usual scales that holds such scores, else whole numbers around them."""
    usual = (Scale("", *ends) for ends in ((0, 1), (1, 5), (0, 5), (0, 10), (0, 100), (-3, 3)))
    holding = (scale for scale in usual if not scale.excludes(np.array([lowest, highest])).any())
    return next(holding, Scale("", np.floor(lowest), np.floor(highest) + 1))


def built_in(name: str | None) -> BuiltIn | None:
    """The published corpus that an entry of this name is, in any case."""
    return SCALE_CONVERSIONS.get((name or "").strip().lower())


def is_test_file(name: str, file: str) -> bool:
    """Whether a built-in corpus publishes nothing but test clips under this file name."""
    pattern = (known := built_in(name)) and known.test_files
    return bool(pattern and re.search(pattern, PurePosixPath(file).name))


def label_of(name: str) -> str:
    """An entry's name as a corpus label: built-in names match in any case."""
    return name.strip().lower() if built_in(name) else name


def stated_scale(name: str, entry: Corpus) -> Scale | None:
    """The entry's own scale, under its built-in label if it is one of the corpus's own."""
    if (stated := entry.scale) is None:
        return None
    ends, label = (stated.min, stated.max), f"{stated.min:g}-{stated.max:g}"
    if stated.higher_is_better is False:
        ends, label = (stated.max, stated.min), f"{label}-lower-is-better"
    if (known := built_in(name)) and not known.scale_if_dmos:
        for scale in (known.scale, known.scale_if_small):
            label = scale.label if scale and (scale.worst, scale.best) == ends else label
    return Scale(label, *ends, stated.slack)
