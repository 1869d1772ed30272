"""Finding sources in names, whatever their order of words, marks and ladders. All synthetic."""

import re
import uuid

import numpy as np
import pandas as pd
import pytest

from mos_pipeline.ingest.name_patterns import source_patterns
from mos_pipeline_tests.ingest.names import named_test
from mos_pipeline_tests.project import ONE_TO_FIVE


def keeps_sources_whole(pattern, table):
    """No source is parted, and few are merged."""
    found = table["clip"].map(lambda name: re.search(pattern, name)[1])
    is_whole = found.groupby(table["source"]).nunique().max() == 1
    return is_whole and found.nunique() > 0.6 * table["source"].nunique()


@pytest.mark.parametrize("are_shuffled", [False, True], ids=["scores by step", "any scores"])
def test_the_sources_are_offered_and_no_other_pattern_is_taken(are_shuffled):
    taken = 0
    for seed in range(60):
        table = named_test(seed)
        scores = (table.sample(frac=1, random_state=0) if are_shuffled else table)["mos"]
        offers = [*source_patterns(table["clip"].tolist(), scores.to_numpy())][:3]
        right = [keeps_sources_whole(pattern, table) for pattern, _, _ in offers]
        assert any(right), (seed, offers)
        assert all(ok for ok, (*_, is_clear) in zip(right, offers, strict=True) if is_clear), seed
        taken += offers[0][2]
    assert taken > 25


def test_a_sample_of_a_large_shuffled_test_keeps_its_sources_together():
    rows = [(f"h264_{q}_scene{at}.mp4", q / 10, at) for at in range(4000) for q in (22, 30, 38)]
    table = pd.DataFrame(rows, columns=["clip", "mos", "source"]).sample(frac=1, random_state=0)
    pattern, sources, _ = next(source_patterns(table["clip"].tolist(), table["mos"].to_numpy()))
    assert keeps_sources_whole(pattern, table) and len(sources) == 4000


@pytest.mark.parametrize(
    "name",
    [
        lambda rng: rng.bytes(16).hex(),
        lambda rng: str(uuid.UUID(bytes=rng.bytes(16))),
        lambda rng: "".join(rng.choice([*"abcdefghijklmNOPQRSTUVWXYZ0123456789_-"], 11)),
        lambda rng: f"orig_{rng.integers(10**9)}_540_5s",
    ],
)
def test_ids_hold_no_sources(name):
    rng = np.random.default_rng(0)
    assert not [*source_patterns([f"{name(rng)}.mp4" for _ in range(600)], rng.random(600))]


def test_clips_that_the_pattern_misses_stop_the_splits(project):
    names = [f"{each}_crf{crf}.mp4" for each in ("park", "sea", "hill") for crf in (20, 30)]
    table = pd.DataFrame({"clip": [*names, "town_av1.mp4", "town_vp9.mp4"], "mos": 3})
    entry = {"path": project.write("a.csv", table), "scale": ONE_TO_FIVE}
    project.manifest(corpora={"a": entry | {"content_in_name": "^(.+)_crf"}}, splits={})
    refusal = project.refusal()
    assert "gives no source for town_av1.mp4, town_vp9.mp4" in refusal
    offered = re.search(r'content_in_name: "(.+)"', refusal)[1]
    project.manifest(corpora={"a": entry | {"content_in_name": offered}}, splits={}).run()
    assert project.column("content")[4:] == ["hill", "hill", "town_av1.mp4", "town_vp9.mp4"]


def test_a_few_odd_names_do_not_make_one_numbered_series_a_source():
    names = [*(f"clip_{at}.mp4" for at in range(30)), "extra.mp4", "spare.mp4"]
    assert not [*source_patterns(names, np.linspace(1, 5, 32))]
