"""Using only some rows, and the columns that call for it."""

import pytest


def votes(header, real, unreal):
    rows = [f"a,1,{unreal}", f"warm,1,{unreal}", f"a,5,{real}", f"b,3,{real}"]
    return f"subject,clip,score,{header}\n" + "".join(f"{s},{r}\n" for s in "pq" for r in rows)


@pytest.mark.parametrize(
    ("header", "real", "unreal"),
    [
        ("phase", "test", "training"),
        ("block", "main", "Practice 1"),
        ("status", "Approved", "Rejected"),
        ("is_training", "0", "1"),
        ("approved", "yes", "no"),
        ("rejected", "", "TRUE"),
    ],
)
def test_practice_and_rejected_votes_are_refused_until_they_are_left_out(lab, header, real, unreal):
    lab.entry(votes(header, real, unreal), kind="votes").follow("only")
    assert (lab.mos, lab.tests) == ({"a": 100, "b": 50}, [])
    counters = lab.outcome.counters
    assert [counters[f"votes_{name}"] for name in ("in", "dropped_excluded", "out")] == [8, 4, 4]
    assert (counters["rows_in"], counters["dropped_excluded"]) == (3, 1)
    assert lab.follow("only", 1).mos == {"a": 50, "warm": 0, "b": 50}


@pytest.mark.parametrize(
    ("header", "settings"),
    [("phase", {"ignore": ["phase"]}), ("phase", {"columns": {"split": "phase"}}), ("set", {})],
)
def test_a_raters_practice_on_a_clip_is_neither_a_split_nor_ignored(lab, header, settings):
    lab.entry(votes(header, "test", "training"), kind="votes", **settings).follow("only")
    assert (lab.mos, lab.tests) == ({"a": 100, "b": 50}, [])


def test_labels_that_are_left_out_do_not_take_the_others_of_their_hash_along(project):
    rows = [
        {"src": "a", "mos": mos, "screen": screen, "src_sha256": "ab" * 32}
        for mos, screen in ((2, "phone"), (4, "TV"))
    ]
    project.corpus("a.jsonl", rows, only={"screen": "tv"}).build("unified_corpus")
    assert (project.scores, project.drops) == ({"a": 4}, [(1, "dropped_excluded")])


def test_a_test_clip_that_is_left_out_is_still_known_as_one(lab):
    lab.entry("clip,mos,ok\na,3,1\nb,3,0", only={"ok": True}, test_list=lab.write("t.txt", "b"))
    assert [(row["src"], row["input_split"]) for row in lab.read().drops] == [("b", "test")]


def test_practice_comparisons_are_left_out_likewise(lab):
    text = "a,b,winner,phase\nx,y,x,main\nx,y,x,main\nx,y,y,main\nw,y,y,practice"
    lab.entry(text, kind="pairs").follow("only")
    assert lab.details["wins"].to_dict() == {"x": 2, "y": 1}
    assert lab.outcome.counters["comparisons_dropped_excluded"] == 1


def test_a_value_that_no_row_has_is_refused(lab):
    assert "no row has 'tset'" in lab.entry("clip,mos,p\na,3,test", only={"p": "tset"}).refusal()


def test_a_split_of_votes_stays_official_under_only(lab):
    text = "clip,rater,vote,split\na,1,3,train\nb,1,3,test\nc,1,3,val"
    assert lab.entry(text, kind="votes", only={"split": ["train", "test"]}).read().tests == ["b"]


@pytest.mark.parametrize(
    ("header", "real", "unreal"),
    [("status", "Approved", "Rejected"), ("Phase", "main", "practice"), ("excluded", "no", "yes")],
)
def test_labels_marked_as_not_to_be_counted_are_refused_likewise(lab, header, real, unreal):
    lab.entry(f"clip,mos,{header}\na,5,{real}\nb,3,{unreal}")
    assert lab.follow("only").mos == {"a": 100}
    assert lab.follow("only", 1).mos == {"a": 100, "b": 50}


def test_among_labels_the_words_of_a_split_mark_no_practice(lab):
    text = "clip,mos,is_valid,used_in_training,genre\na,5,1,1,practice\nb,3,0,0,match"
    assert lab.entry(text).read().mos == {"a": 100, "b": 50}


def test_a_status_that_differs_among_votes_is_asked_about_whatever_its_words(lab):
    form = "Status,rater,a.mp4,b.mp4\nSurvey Preview,p,1,1\nIP Address,q,5,3\nIP Address,r,5,3\n"
    assert lab.entry(form, kind="votes").follow("only").mos == {"a.mp4": 100, "b.mp4": 50}


def test_numbers_beside_only_a_few_votes_may_mark_control_clips(lab):
    rows = "".join(f"{rater},{row}\n" for rater in "pq" for row in ("a,5,", "b,3,", "check,1,1"))
    lab.entry(f"subject,clip,score,expected\n{rows}", kind="votes")
    assert lab.follow("only").mos == {"a": 100, "b": 50}
