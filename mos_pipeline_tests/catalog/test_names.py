import random

import pyarrow as pa
import pytest

from mos_pipeline.catalog.names import (
    AMBIGUOUS,
    NO_MATCH,
    NameIndex,
    index_of_files,
    might_match,
    qualified,
    shared_names,
)


def columns(names):
    """Names written as `content:name`, or bare, as two arrays."""
    parts = [name.rpartition(":") if name else ("", "", None) for name in names]
    return (
        pa.array([name for _, _, name in parts], pa.string()),
        pa.array([content or None for content, _, _ in parts], pa.string()),
    )


def find(known, asked, corpus=None):
    found = NameIndex(*columns(known), corpus).find(*columns(asked))
    return [{NO_MATCH: None, AMBIGUOUS: "?"}[at] if at < 0 else known[at] for at in found]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a.mp4", "a"),
        ("a.mp4", "A.MP4"),
        ("a.mp4", "a.mkv"),
        ("a.mp4", "a.mp4.json"),
        ("a_29.97fps.mp4", "a_29.97fps.xml.gz"),
        ("set/a.mp4", ".\\set\\a.mp4"),
        ("set/a", "/mnt/videos/set/a.mp4"),
        ("park:a.mp4", "park/a"),
        ("park:a.mp4", "Park.yuv:a.mp4"),
        ("park:a.mp4", "h264/a.mp4"),
        ("caf\u00e9.mp4", "cafe\u0301.mp4"),
    ],
)
def test_two_spellings_of_a_clip_match_in_either_direction(one, other):
    assert find([one, "b"], [other]) == [one]
    assert find([other, "b"], [one]) == [other]
    assert might_match(columns([one, "b"])[0], columns([other])[0]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("one/a", "two/a"),
        ("park:a", "sea:a"),
        ("007", "7"),
        ("ba", "a"),
        ("a.1", "a.2"),
        ("1_12:a", "11_2:a"),
    ],
)
def test_namesakes_never_match(one, other):
    assert find([one], [other]) == find([other], [one]) == [None]


def test_a_folder_named_like_another_content_holds_a_namesake():
    assert find(["park:a", "sea:b"], ["sea/a.json", "logs/b.json"]) == [None, "sea:b"]
    assert find(["sea/a.mp4"], ["park:a", "sea:b"]) == [None, None]


def test_the_closest_spelling_wins_and_a_tie_is_ambiguous():
    known = ["a.mp4", "a.yuv", "A.mp4", "old/a.mp4", "one/x", "two/deep/x"]
    asked = ["a.mp4", "a.yuv", "A.mp4", "old/a", "a", "x", "data/one/x"]
    assert find(known, asked) == ["a.mp4", "a.yuv", "A.mp4", "old/a.mp4", "?", "?", "one/x"]


def test_contents_tell_namesakes_apart():
    asked = ["sea:x", "park/x.json", "x", "town:x"]
    assert find(["park:x.mp4", "sea:x.mp4"], asked[:3]) == ["sea:x.mp4", "park:x.mp4", "?"]
    assert find(["park:park/x", "sea:sea/x"], asked) == ["sea:sea/x", "park:park/x", "?", None]


def test_names_that_differ_cannot_both_be_one_clip():
    assert find(["x.mp4"], ["one/x", "two/x"]) == ["?", "?"]
    assert find(["x.mp4"], ["park:x.mp4", "sea:x.mp4"]) == ["?", "?"]
    assert find(["x.mp4"], ["x.mp4", "old/x.mp4", "x.yuv", "X.mp4"]) == ["x.mp4", None, None, None]
    assert find(["x.mp4"], ["x", "x.mp4.json", "x.mp4.xml"]) == ["x.mp4"] * 3


def test_a_built_in_corpus_knows_its_ids_in_file_names():
    logs = ["123_original_8s.mp4.json", "kv/456_original_8s.json", "1234.mp4"]
    assert find(["123", "456"], logs, "KonViD-1k") == ["123", "456", None]
    assert find(logs, ["123", "456"], "konvid-1k") == logs[:2]
    assert find(["123", "456"], logs) == [None] * 3


def test_repeated_missing_and_no_names_are_allowed():
    index = NameIndex(pa.chunked_array([["b", "a"], ["b", None]]))
    assert index.find(pa.array(["b", None, "b"])).tolist() == [0, NO_MATCH, 0]
    assert index.firsts.tolist() == [0, 1, 0, 3]
    assert find([], ["a"]) == [None]
    assert find(["a"], []) == []


def test_only_a_name_under_several_contents_is_qualified():
    names, contents = columns(["park:x", "sea:x", "park:y", "Park.yuv:y", "y", "x"])
    spelled = qualified(names, contents, shared_names(names, contents))
    assert spelled.to_pylist() == ["park/x", "sea/x", "y", "y", "y", "x"]


def test_every_name_finds_itself_among_any_others():
    draw = random.Random(0).choice
    parts = ["", "park:", "sea:"], ["", "a/", "A/", "b/a/"], "xXy", ["", ".mp4", ".yuv"]
    for _ in range(20):
        known = sorted({"".join(map(draw, parts)) for _ in range(12)})
        assert find(known, known) == known


def test_any_file_in_a_folder_is_found_by_its_stem_and_a_video_comes_first():
    files = ["a.mxf", "b.JPG", "c.r3d", "d.jpg", "d.mp4", "d.srt", "e.png"]
    index = index_of_files(pa.array([f"clips/{file}" for file in files]), "clips")
    found = index.find(pa.array(["a", "b", "c", "d", "e.mp4"]))
    assert list(found) == [0, 1, 2, 4, NO_MATCH]


@pytest.mark.parametrize("seed", range(10))
def test_exact_names_find_the_same_clips_with_or_without_a_stranger_among_them(seed):
    rng = random.Random(seed)
    forms = ["{}", "{}.mp4", "{}.MP4", "one/{}.mp4", "two/{}.mp4", "park:low/{}", "sea:high/{}"]
    known = rng.sample([form.format(stem) for form in forms for stem in "abc"], 12)
    asked, index = rng.choices(known, k=20), NameIndex(*columns(known))
    expected = [*map(known.index, asked)]
    assert index.find(*columns(asked)).tolist() == expected
    assert index.find(*columns([*asked, "stranger"])).tolist() == [*expected, NO_MATCH]
