"""Names that cross sources with methods, in either order. All scores are synthetic."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from mos_pipeline_tests.draft.folders import SOURCES, only_entry
from mos_pipeline_tests.ingest.conftest import Lab

METHODS = ["bicubic", "lanczos", "esrgan", "swinir", "edsr", "rcan"]
CODECS = ["x264", "x265", "vp9", "av1", "vvc", "mpeg2"]


def crossed(name, source_spread=0.2, method_spread=0.2):
    """Eight sources by six methods, and each name's source."""
    rng = np.random.default_rng(0)
    source, method = np.array([*product(range(8), range(6))]).T
    names = [
        name.format(
            **{"source": SOURCES[s], "method": METHODS[m], "codec": CODECS[m], "s": s, "m": m},
            **{"Source": SOURCES[s].title(), "Method": METHODS[m].title(), "rate": 500 << m},
        )
        for s, m in zip(source, method, strict=True)
    ]
    mos = 3 + source_spread * (source / 3.5 - 1) + method_spread * (method / 2.5 - 1)
    return pd.DataFrame({"clip": names, "mos": mos + rng.uniform(-0.4, 0.4, 48)}), source


def finds_sources(settings, table, source):
    found = [re.search(settings.get("content_in_name") or "(.*)", n) for n in table["clip"]]
    return all(found) and list(pd.factorize(np.array([m[1] for m in found]))[0]) == list(source)


@pytest.mark.parametrize("spreads", [(0.2, 0.2), (1.5, 0.2), (0.2, 1.5)])
@pytest.mark.parametrize(
    "name",
    [
        "{codec}_{source}_1.mp4",
        "{method}/{source}.mp4",
        "{method}_{source}.mp4",
        "{source}_{method}.mp4",
        "{method}.{source}.mp4",
        "{source}.{codec}.500k.mp4",
        "{Source}{Method}.mp4",
        "{Method}{Source}.mp4",
    ],
)
def test_where_either_word_may_be_the_source_the_draft_asks(project, name, spreads):
    table, source = crossed(name, *spreads)
    entry = only_entry(project, {"a.csv": table})
    if "codec" in name and spreads[1] > 1:  # numbered words that explain the scores are steps
        assert finds_sources(entry, table, source)
    else:
        assert "content_in_name" not in entry
        assert "seem to share sources" in project.draft
    offers = Lab(project).entry(table).read().source_offers
    assert any(finds_sources(offer, table, source) for offer in offers)


def test_numbered_pictures_in_a_folder_for_each_method_are_not_split_by_method(project):
    table, _ = crossed("{method}/080{s}.png")
    assert "content_in_name" not in only_entry(project, {"a.csv": table})


@pytest.mark.parametrize(
    ("name", "method_spread"),
    [
        ("HRC0{m}_SRC0{s}.mp4", 0.2),
        ("SRC0{s}_HRC0{m}.mp4", 0.2),
        ("{rate}k_{source}.mp4", 0.2),
        ("{source}_qp3{m}.mp4", 0.2),
        ("I0{s}_0{m}.png", 0.2),
        ("{source}_q{m}.mp4", 1.5),
        ("{source}.awgn.{m}.png", 1.5),
    ],
)
def test_a_numbered_setting_leaves_no_doubt_about_the_source(project, name, method_spread):
    table, source = crossed(name, method_spread=method_spread)
    assert finds_sources(only_entry(project, {"a.csv": table}), table, source)


def test_the_draft_asks_where_some_names_have_the_source_in_another_place(project):
    first, _ = crossed("{source}_h264_{m}.mp4", method_spread=1.5)
    second, _ = crossed("av1-{m}-{source}.mp4", method_spread=1.5)
    table = pd.concat([first, second[::3]])
    assert "content_in_name" not in only_entry(project, {"a.csv": table})


def test_sources_are_found_although_each_has_a_ladder_of_its_own(project):
    rng, step = np.random.default_rng(0), np.arange(48) % 6
    ladders = np.array([(step * 3 + rng.integers(3, size=48)) * 5, step * 144, step * 3]).T
    ladders[:, 1:] += rng.integers(3, size=(48, 2)) * [48, 1]
    names = [f"{SOURCES[at // 6]}_{a}_{b}_{c}50.yuv" for at, (a, b, c) in enumerate(ladders)]
    table = pd.DataFrame({"clip": names, "mos": 1.5 + step / 2})
    assert finds_sources(only_entry(project, {"a.csv": table}), table, np.arange(48) // 6)
