"""Lists of clips, and the other ways in which an input shows its official split."""

import pytest

LABELS = "clip,mos\na.mp4,3\nold town.mp4,3\nc.mp4,3"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("x.txt", "a\r\n\r\n old town.mp4 \r\n"),
        ("x.csv", "a.mp4\nold town"),
        ("x.csv", "# the list, file name, one a line\na.mp4\nold town.mp4"),
        ("x.txt", "name;why\nA.MP4;black\n# later\nold town;"),
        ("x.csv", "why,name\nblack,a\n,old town"),
        ("x.txt", "# name,why\na,black\nold town,frozen"),
        ("x.txt", "a.mp4  # black\nold town.mp4 # frozen"),
        ("x.txt", "videos/a.mp4, 8.0, 25, 3.1\nvideos\\old town.mp4, 8.0, 30, 2.2"),
        ("x.txt", "a.mp4 3.1\nold town.mp4"),
        ("x.txt", "name\na\nold town".encode("utf-16")),
        ("x.txt", "a.mp4, old town.mp4"),
        ("x.csv", "a;old town  # not c.mp4\n# c.mp4, a.mp4"),
        ("x.txt", "a.mp4 'old town.mp4'"),
        ("x.txt", "a\na, old town,"),
        ("x.json", '["a.mp4", "old town"]'),
        ("x.json", '[\n  "a.mp4",\n  "old town"\n]'),
        ("x.jsonl", [{"src": "a"}, {"src": "old town"}]),
    ],
)
def test_a_list_as_people_write_it_names_the_same_clips_under_either_key(lab, file, text):
    lab.entry(LABELS).write(file, text)
    assert lab.read(test_list=file).tests == ["a.mp4", "old town.mp4"]
    assert (lab.read(exclude=file).mos, lab.warnings) == ({"c.mp4": 50}, "")


def test_each_of_several_names_on_a_line_is_accounted_for(lab):
    lab.entry("clip,mos\n1,3\n2,3\n3,3", exclude=lab.write("x.txt", "1 3 9")).read()
    assert lab.mos == {"2": 50} and "match no clip: 9" in lab.warnings
    lab.entry(LABELS, exclude=lab.write("x.txt", "a.mp4, ghost.mp4")).read()
    assert "match no clip: ghost.mp4" in lab.warnings


def test_a_name_that_matches_no_clip_is_counted_and_in_the_ledger(lab):
    lab.entry(LABELS, exclude=lab.write("x.txt", "# broken\na\nghost")).read()
    assert [(row["file"], row["line"], row["reason"]) for row in lab.drops] == [
        ("a.csv", 2, "dropped_excluded"),
        ("x.txt", 3, "exclude_dropped_unmatched"),
    ]
    assert [lab.outcome.counters[f"exclude_{name}"] for name in ("in", "out")] == [2, 1]
    assert "match no clip: ghost" in lab.warnings


@pytest.mark.parametrize("key", ["exclude", "test_list"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no clips"),
        ("# none yet\n", "lists no clips"),
        ("name\n", "lists no clips"),
        ("why,name\nok,c\ndark, noisy,c", "line 3"),
        ("a", "line 1: it is not clear"),
        ("c same as one/a", "line 1: more than one clip"),
        ("c,one/a\ntwo/a,one/a", "line 1: more than one clip"),
    ],
)
def test_a_list_that_leaves_doubt_is_refused(lab, key, text, cause):
    lab.entry("clip,mos\none/a,3\ntwo/a,3\nc,3", **{key: lab.write("x.csv", text)})
    assert cause in lab.refusal()


@pytest.mark.parametrize("text", ["name,set\na,test\nc,val", "a,test\nc,val", "a test\nc val"])
def test_a_test_list_may_give_the_other_splits_too(lab, text):
    lab.entry(LABELS, test_list=lab.write("t.txt", text)).read()
    assert list(lab.by_name("input_split").values()) == ["test", None, "val"]


@pytest.mark.parametrize(
    ("header", "cells", "splits"),
    [
        ("is_test,is_valid", ["True,True", "False,True"], ["test", "train"]),
        ("is_val,is_train", ["1,0", "0,0"], ["val", "test"]),
        ("Set", ["validation", "training"], ["val", "train"]),
        ("set", ["A", "B"], [None, None]),
    ],
)
def test_a_split_is_read_from_the_columns_that_show_it(lab, header, cells, splits):
    lab.entry(f"clip,mos,{header}\na,3,{cells[0]}\nb,3,{cells[1]}").read()
    assert list(lab.by_name("input_split").values()) == splits


@pytest.mark.parametrize(("header", "cells"), [("usage", "test train"), ("set", "test1 other")])
def test_a_column_that_only_looks_like_the_split_is_a_doubt(lab, header, cells):
    lab.entry("clip,mos,{}\na,3,{}\nb,3,{}".format(header, *cells.split()))
    assert (lab.follow("columns").tests, lab.follow("ignore").tests) == (["a"], [])


def test_two_columns_that_could_be_the_split_are_refused(lab):
    lab.entry("clip,mos,fold1,fold2\na,3,test,train\nb,3,train,test")
    assert (lab.follow("columns").tests, lab.follow("ignore", 1).tests) == (["a"], [])


def test_one_test_vote_makes_its_clip_test(lab):
    text = "clip,rater,vote,split\na,1,3,train\na,2,3,test\nb,1,3,"
    assert lab.entry(text, kind="votes").read().tests == ["a"]


@pytest.mark.parametrize(
    ("name", "first", "second", "tests"),
    [
        ("lsvq", "labels_train_test.csv", "labels_test_1080p.csv", ["b"]),
        ("lsvq", "latest.csv", "LSVQ_whole_test.csv", ["b"]),
        ("konvid-150k", "k150ka_scores.csv", "k150kb_scores.csv", ["b"]),
        ("lab", "train_labels.csv", "test_labels.csv", ["b"]),
        ("lab", "test_1.csv", "test_2.csv", []),
    ],
)
def test_a_file_of_test_clips_is_known_by_its_name(lab, name, first, second, tests):
    lab.write(second, "name,mos\nb,3")
    assert lab.entry("name,mos\na,3", name, first, path="*.csv").read().tests == tests


def test_every_row_of_a_published_test_file_is_listed(lab):
    listed = lab.write("labels_test_1080p.csv", "name,is_valid\nb,True\nc,False")
    assert lab.entry("name,mos\na,3\nb,3\nc,3", "lsvq", test_list=listed).read().tests == ["b", "c"]


@pytest.mark.parametrize(
    ("key", "header", "yes", "no"),
    [
        ("exclude", "Exclude?", "yes", "no"),
        ("exclude", "is_excluded", "x", ""),
        ("exclude", "keep", "0", "1"),
        ("test_list", "in_test", "1", "0"),
        ("test_list", "test set", "TRUE", ""),
    ],
)
def test_a_lists_yes_or_no_column_says_which_rows_are_on_it(lab, key, header, yes, no):
    text = f"clip,{header},exclude reason\na,{yes},dark\nold town,{no},\nc,{no},"
    lab.entry(LABELS, **{key: lab.write("x.csv", text)}).read()
    assert lab.tests + [row["src"] for row in lab.drops] == ["a.mp4"]


def test_a_lists_yes_or_no_that_is_not_understood_is_refused(lab):
    lab.entry(LABELS, exclude=lab.write("x.csv", "clip,dark\na,yes\nc,no"))
    assert lab.follow("ignore").mos == {"old town.mp4": 50}
    lab.write("x.csv", "clip,exclude\na,yes\nc,maybe")
    assert "line 3" in lab.refusal()
    lab.write("x.csv", "a,yes\nc,no")
    assert "name,exclude" in lab.refusal()


def test_a_name_that_is_no_clips_lists_all_clips_of_that_source(lab):
    lab.write("out.txt", "Park.yuv\nsea\nnowhere")
    lab.entry("clip,content,mos\na,park,1\nb,park,2\nsea,sea,3\nc,sea,4", exclude="out.txt").read()
    assert list(lab.by_name("mos")) == ["c"]
    assert "match no clip: nowhere." in lab.warnings
