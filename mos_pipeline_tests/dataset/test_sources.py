import pandas as pd
import pyarrow as pa
import pytest

from mos_pipeline.catalog.names import NameIndex
from mos_pipeline_tests.project import ONE_TO_FIVE, ROOT, Project, sha

CASES = ROOT / "mos_pipeline_tests" / "cases"


def sourced(project, **entries):
    """The training set of entries given as rows, by entry and name."""
    corpora = {
        name: {
            "path": project.write(f"{name}.csv", pd.DataFrame(rows).assign(mos=3)),
            "scale": ONE_TO_FIVE,
        }
        for name, rows in entries.items()
    }
    project.manifest(corpora=corpora, splits={}).build("training_set")
    return pd.DataFrame(project.table("training_set")).set_index(["corpus", "src"])["source_id"]


@pytest.mark.parametrize("case", ["content-with-extension", "same-names-in-two-entries"])
def test_two_entries_of_the_same_forty_scenes_share_their_splits(tmp_path, case):
    rows = pd.DataFrame(Project(tmp_path, CASES / case).build("training_set").table("training_set"))
    scenes = rows.groupby(rows["src"].str.split("_").str[0])
    assert rows["source_id"].nunique() == len(scenes) == 40
    assert scenes["split"].nunique().max() == 1


def test_a_dropped_test_row_makes_its_source_test(tmp_path):
    rows = (
        Project(tmp_path, CASES / "official-row-dropped")
        .build("training_set")
        .table("training_set")
    )
    assert [row["src"] for row in rows if row["split"] == "test"] == [
        "park_b",
        "c0",
        "c1",
        "c2",
        "c3",
    ]


def test_a_dropped_test_row_is_known_by_its_name_and_hash_too(project):
    dropped = [
        {"src": "park.mp4", "mos": 9, "split": "test"},
        {"src": "gone", "mos": 9, "split": "test", "src_sha256": sha(1)},
        {"src": "kept", "mos": 3},
    ]
    others = [{"src": "park", "mos": 3}, {"src": "twin", "mos": 3, "src_sha256": sha(1)}]
    project.shards(
        {"live-vqc": others, "youtube-ugc": dropped}, splits={"val": 0, "test": 0}
    ).build("training_set")
    assert [row["split"] for row in project.table("training_set")] == ["test", "test", "train"]


def test_names_that_the_matcher_takes_for_one_clip_are_one_source(project):
    known = ["park.mp4", "Sea", "café.mkv", "lab/hill.mp4", "one/low.mp4", "two/low.mp4", "007.mp4"]
    asked = ["park", "SEA.yuv", "cafe\u0301.mp4", "hill", "v\\one\\low", "two/low", "x/007.mp4"]
    assert list(NameIndex(pa.array(known)).find(pa.array(asked))) == list(range(7))
    sources = sourced(project, a={"src": known}, b={"src": asked})
    assert list(sources["a"]) == list(sources["b"])
    assert sources.nunique() == 7


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"content": "park"}, {"content": "D:\\refs\\Park.y4m"}),
        ({"content": "1080p/park.yuv"}, {"content": "720p/park.yuv"}),
        ({"reference": "park.yuv"}, {"reference": "park.yuv"}),
        ({"content": "1", "reference": "refs/park.yuv"}, {"content": "park"}),
        ({"src": "park_original.mp4"}, {"content": "park_original"}),
        ({"src": "park.yuv", "content": "1"}, {"reference": "park.yuv"}),
        ({"src": "4711.mp4"}, {"content": "4711"}),
    ],
)
def test_an_original_is_known_under_each_of_its_spellings(project, one, other):
    rows = [{"src": "x", **one}, {"src": "y", **other}, {"src": "z", "content": "sea"}]
    first, second, third = sourced(project, a=rows)
    assert first == second != third


def numbered(per_content, content):
    return [{"src": f"{n:03}.mp4", "content": content.format(n // per_content)} for n in range(84)]


@pytest.mark.parametrize(
    ("entries", "sources"),
    [
        pytest.param({"a": numbered(7, "park{}"), "b": numbered(12, "sea{}")}, 19, id="staggered"),
        pytest.param(
            {"a": numbered(7, "park{}"), "b": numbered(84, "sea{}")}, 13, id="one content"
        ),
        pytest.param({"a": numbered(7, "scene{}/ref.yuv")}, 12, id="one file name"),
        pytest.param({"a": numbered(7, "{}")}, 12, id="contents counted as the clips are"),
        pytest.param({"a": numbered(7, "{:03}.yuv")}, 12, id="references counted as the clips are"),
    ],
)
def test_generic_names_chain_nothing(project, entries, sources):
    assert sourced(project, **entries).nunique() == sources


def test_generic_names_are_joined_where_that_chains_nothing(project):
    assert sourced(project, a=numbered(7, "park{}"), b=numbered(7, "sea{}")).nunique() == 12


def test_telling_names_are_joined_however_much_that_merges(project):
    scenes = ["park", "sea", "hill", "town", "field"]
    rows = [{"src": f"{scene}_crf20", "content": scene} for scene in scenes]
    assert sourced(project, a=rows, b=[row | {"content": "outdoor"} for row in rows]).nunique() == 1


def test_a_content_is_one_source_under_any_extension(tmp_path):
    project = Project(tmp_path, CASES / "content-with-another-extension").build("training_set")
    sources = {row["src"]: row["source_id"] for row in project.table("training_set")}
    assert sources["c"] == sources["d"] != sources["e"] == sources["f"]


def test_a_file_of_a_built_in_corpus_is_known_in_another_entry_under_any_extension(project):
    entries = {"konvid-1k": {"src": ["111", "222"]}, "mine": {"src": ["v\\111_crop.mxf", "333"]}}
    first, second, copy, other = sourced(project, **entries)
    assert first == copy
    assert len({first, second, other}) == 3


SCENES = ["Beach", "Crowd_Run", "Ducks", "Old_Town", "Tractor", "Aspen", "Kayak", "Snow", "Pier"]


@pytest.mark.parametrize(
    ("pattern", "odd"),
    [
        (r"^(.+)(?:_[^_]+){2}$", "retest_{}_x264_low.mp4"),
        (r"^(.+)(?:_[^_]+){2}$", "{}_x264_low_again.mp4"),
        (r"^(.+)(?:_[^_]+){2}$", "day2_{}_x264_low_again.mp4"),
        (r"^(.+?)_(?:x264|vp9)", "anchor_{}.mp4"),
        (r"^([^_]+(?:_[RT][a-z]+)?)_", "retest_{}_x264_low.mp4"),
    ],
)
def test_a_name_that_misleads_the_pattern_joins_the_content_within_it(project, pattern, odd):
    names = [f"{scene}_{codec}_low.mp4" for scene in SCENES for codec in ("x264", "vp9")]
    rows = pd.DataFrame({"clip": [*names, odd.format("Crowd_Run")], "mos": 3})
    entry = {"path": project.write("a.csv", rows), "scale": ONE_TO_FIVE, "content_in_name": pattern}
    rows = project.manifest(corpora={"a": entry}, splits={}).run().table("training_set")
    assert rows[-1]["source_id"] == rows[2]["source_id"]
    assert len({row["source_id"] for row in rows}) == len(SCENES)


def test_another_corpuss_content_is_found_anywhere_in_a_name_or_content(project):
    known = {"src": [*"wxyz"], "content": ["park", "old_town", "sea", "hill"]}
    entries = {"b": {"src": ["h264_park_low"]}, "c": {"src": ["v"], "content": ["4k OldTown"]}}
    sources = list(sourced(project, a=known, **entries))
    assert sources[4:] == sources[:2] and len(set(sources)) == 4


@pytest.mark.parametrize(
    "endings",
    [
        {"a": ["{}_1920x1080_25fps.yuv"], "b": ["{}_1080p.y4m"]},
        {"a": ["{}_1920x1080_50.yuv"], "b": ["ref_{}_uhd.mov"]},
        {"a": ["{}_1080p.y4m", "{}_720p.y4m", "{}_4k_10bit.y4m"]},
    ],
)
def test_words_that_many_originals_share_do_not_tell_them_apart(project, endings):
    entries = {
        name: [
            {"src": f"{name}{at}{n}", "reference": ending.format(scene)}
            for at, scene in enumerate(SCENES)
            for n, ending in enumerate(own)
        ]
        for name, own in endings.items()
    }
    sources = sourced(project, **entries)
    assert sources.nunique() == len(SCENES)
    assert set(sources.groupby(lambda key: key[1][1]).nunique()) == {1}


def test_numbers_and_ids_do_tell_originals_apart(project):
    kinds = ["news", "sport", "game", "music", "vlog", "film"]
    contents = [f"{kind}_{n}" for kind in kinds for n in (1, 2)]
    contents += [f"{kind}s_720P-{at}{n}c" for at, kind in enumerate(kinds) for n in (1, 2)]
    assert sourced(project, a={"src": range(24), "content": contents}).nunique() == 24
