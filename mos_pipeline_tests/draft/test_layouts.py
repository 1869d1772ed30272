"""Folders as people keep them: the draft runs unedited and is right, or says what it lacks."""

import pandas as pd
import pytest

from mos_pipeline_tests.draft.folders import (
    CLIPS,
    LABELS,
    LONG,
    MOS,
    NAMED,
    NUMBERED,
    RATERS,
    VOTES,
    assert_is_the_test,
    drafted,
    only_entry,
    rows,
    workbook,
)

NAMES = CLIPS[["clip"]]
KADID = pd.DataFrame(
    {
        "dist_img": [f"I{at // 4:02}_01_{at % 4:02}.png" for at in range(48)],
        "ref_img": [f"I{at // 4:02}.png" for at in range(48)],
        "mos": MOS,
        "var": VOTES.var(axis=1),
    }
)
VQEG = [
    ["Experiment", "SRC Num", "HRC Num", "File", "VIEWERS", *[None] * 5, "MOS"],
    *([1, at // 4 + 1, at % 4 + 1, CLIPS["clip"][at], *VOTES[at], MOS[at]] for at in range(48)),
]
CROWD = pd.DataFrame(
    {
        "HITId": [f"H{at % 48}" for at in range(len(LONG))],
        "WorkerId": LONG["rater"],
        "WorkTimeInSeconds": 20 + LONG.index % 37,
        "Input.video_url": "https://example.org/v/" + LONG["clip"],
        "Answer.rating": LONG["vote"],
    }
)
FORM = pd.DataFrame(VOTES.T, columns=CLIPS["clip"])
ONE_TEST = {
    "plain labels": {"scores.csv": LABELS},
    "sources only in the names": {"scores.csv": LABELS[["clip", "mos"]]},
    "a German sheet": {
        "Ergebnisse.csv": LABELS.set_axis(["Datei", "Quelle", "Bewertung"], axis=1).to_csv(
            sep=";", decimal=",", index=False
        )
    },
    "no header": {"labels.txt": LABELS[["clip", "mos"]].to_csv(header=False, index=False)},
    "the score first, as in TID2013": {
        "mos_with_names.txt": LABELS[["mos", "clip"]].to_csv(sep=" ", header=False, index=False)
    },
    "KADID": {"dmos.csv": KADID},
    "AVT": {
        "test_1/mos_ci.csv": pd.DataFrame(
            {"video_name": CLIPS["clip"], "src": CLIPS["content"], "MOS": MOS, "CI": 0.3}
        )
    },
    "AVT, by user": {
        "test_1_per_user.csv": NAMES.set_axis(["video_name"], axis=1).join(
            NUMBERED.set_axis([f"user{number}" for number in range(1, 7)], axis=1)
        )
    },
    "a name in two columns": {"mos.csv": CLIPS[["content", "crf"]].assign(mos=MOS)},
    "VQEG": {"data.xlsx": workbook(raw=VQEG)},
    "a workbook with notes": {
        "results.xlsx": workbook(notes=[["Run in May"]], scores=[["Results"], [], *rows(LABELS)])
    },
    "named raters": {"panel.csv": NAMES.join(NAMED)},
    "named raters and their mean": {
        "panel.csv": CLIPS.join(NAMED.rename(columns={"bob": "Max"})).assign(Average=MOS.round(2))
    },
    "named raters and their range": {
        "panel.csv": NAMES.join(NAMED).assign(Min=VOTES.min(axis=1), Max=VOTES.max(axis=1))
    },
    "numbered raters and a setting": {"votes.csv": CLIPS.join(NUMBERED)},
    "long votes": {"votes.csv": LONG},
    "a crowd export": {"Batch_results.csv": CROWD},
    "a row per rater": {"form.csv": FORM.assign(Timestamp="2024/01/01", Name=RATERS)},
    "a file per rater": {
        f"ratings/{rater}.csv": NAMES.assign(score=NAMED[rater]) for rater in RATERS
    },
    "votes and the means made from them": {"mos.csv": LABELS, "votes.csv": LONG},
    "train and test files": {"train.csv": LABELS[:40], "test.csv": LABELS[40:]},
    "JSON Lines": {"labels.jsonl": LABELS.to_dict("records")},
    "Parquet": {"labels.parquet": LABELS},
}


QUICK = {"sources only in the names", "KADID", "AVT", "a name in two columns", "VQEG", "long votes"}


@pytest.mark.parametrize(
    "layout",
    [pytest.param(each, marks=[pytest.mark.slow] * (each not in QUICK)) for each in ONE_TEST],
)
def test_one_test_in_many_layouts_needs_no_edit(project, layout):
    only_entry(project, ONE_TEST[layout])
    assert_is_the_test(project)


@pytest.mark.parametrize(
    ("table", "key"),
    [
        (LABELS.rename(columns={"mos": "DMOS"}), "higher_is_better"),
        (KADID.rename(columns={"mos": "dmos"}), "higher_is_better"),
        (LABELS.assign(mos=MOS * 1.7), "scale"),  # 1-9, 1-10 or 0-10
        (LABELS.assign(mos=MOS - 4), "scale"),
        (LABELS.assign(mos=MOS * 7), "scale"),
        (LABELS.assign(mos=[99, *MOS[1:]]), "scale"),
        (NAMES.assign(sharpness=MOS, overall=MOS[::-1]), "mos"),
        (LABELS.assign(score=MOS[::-1]), "mos"),
        (LABELS.assign(mos=MOS.round(), score=MOS[::-1]), "mos"),
        (NAMES.join(NAMED).assign(seat=VOTES[::-1, 0]), "raters"),
        (NAMES.join(NUMBERED).assign(score=VOTES[::-1, 0]), "ignore"),
        (NAMES.join(NAMED).assign(rung=[4, 3, 2, 1] * 12), "raters"),
    ],
)
def test_what_cannot_be_told_is_left_open_and_the_run_refuses(project, table, key):
    drafted(project, {"scores.csv": table})
    asked = [line for line in project.draft.splitlines() if "???" in line or "#   " in line]
    assert f"{key}: " in "".join(asked)
    assert f"{key}: " in project.refusal()


def test_a_range_in_the_header_is_the_scale(project):
    table = NAMES.assign(**{"MOS (1-9)": MOS})
    assert only_entry(project, {"scores.csv": table})["scale"] == {"min": 1, "max": 9}


def test_a_percent_scale_is_found(project):
    only_entry(project, {"scores.csv": LABELS.assign(mos=25 * (MOS - 1))})
    assert_is_the_test(project)


def test_clips_that_share_no_source_are_not_grouped(project):
    names = [f"{1000 + 37 * at}_540p.mp4" for at in range(48)]
    entry = only_entry(project, {"scores.csv": pd.DataFrame({"name": names, "mos": MOS})})
    assert not entry.get("content_in_name")


def test_a_setting_at_the_start_of_the_names_is_not_taken_for_the_source(project):
    names = CLIPS["crf"].astype(str) + "_" + CLIPS["content"] + ".mp4"
    entry = only_entry(project, {"scores.csv": pd.DataFrame({"name": names, "mos": MOS})})
    if "content_in_name" in entry:
        assert_is_the_test(project)
    else:
        assert "A run with splits may stop here" in project.draft


@pytest.mark.parametrize(
    "other", [NAMES.join(NAMED), NAMES.assign(mean=MOS + 0.1, stdev=0.5), NAMES.join(NUMBERED)]
)
def test_what_viewers_said_never_becomes_a_feature(project, other):
    corpora = drafted(project, {"scores.csv": LABELS, "other.csv": other})["corpora"]
    assert not any("features" in entry for entry in corpora.values())


def test_a_metric_headed_like_a_score_does_not_pass_for_another_test(project):
    drafted(project, {"mos.csv": LABELS, "dover.csv": NAMES.assign(score=MOS[::-1] / 5)})
    assert "Replace ???" in project.refusal()


def test_a_named_rater_beside_numbered_ones_is_not_ignored(project):
    drafted(project, {"votes.csv": CLIPS.join(NUMBERED.rename(columns={"s03": "carl"}))})
    assert "'carl'" in project.refusal()


def test_two_tests_of_the_same_clips_stay_apart(project):
    files = {"tv.csv": LABELS, "phone.csv": LABELS.assign(mos=(MOS + 0.4).clip(1, 5))}
    assert set(drafted(project, files)["corpora"]) == {"tv", "phone"}
    assert len(project.build("unified_corpus").rows) == 96


def test_rejected_work_is_never_counted(project):
    spam = CROWD[:48].assign(WorkerId="spam", AssignmentStatus="Rejected", **{"Answer.rating": 1})
    drafted(project, {"batch.csv": pd.concat([CROWD.assign(AssignmentStatus="Approved"), spam])})
    assert "only: {AssignmentStatus: " in project.refusal()
    assert "only: {AssignmentStatus: " in project.draft


PAIRS = pd.DataFrame(
    [("x.mp4", "y.mp4", 7, 3), ("y.mp4", "z.mp4", 8, 2), ("x.mp4", "z.mp4", 9, 1)],
    columns=["a", "b", "wins_a", "wins_b"],
)
TRIALS = pd.DataFrame(
    [(a, b, won) for a, b, *wins in PAIRS.to_numpy() for won in [a] * wins[0] + [b] * wins[1]],
    columns=["a", "b", "winner"],
)


@pytest.mark.parametrize(
    "table",
    [
        PAIRS,
        PAIRS.set_axis(["old_name", "new_name", "votes_new", "votes_old"], axis=1).assign(
            votes_new=PAIRS["wins_b"], votes_old=PAIRS["wins_a"]
        ),
        TRIALS.assign(observer=range(30), seconds=2.5),
        TRIALS.set_axis(["shown_1", "shown_2", "picked"], axis=1),
    ],
)
def test_pairs_and_their_anchors(project, table):
    entry = only_entry(project, {"duels.csv": table, "anchors.csv": "src,mos\nx.mp4,80\nz.mp4,20"})
    assert entry["anchors"] == "anchors.csv"
    scores = {row["src"]: row["mos"] for row in project.build("unified_corpus").rows}
    project.corpus("plain.csv", PAIRS, "duels", kind="pairs", anchors="anchors.csv")
    assert scores == pytest.approx({row["src"]: row["mos"] for row in project.run().rows})
    assert len(scores) == 3


def test_lists_are_known_by_their_names(project):
    lists = {"exclude.txt": "pier_crf20.mp4\n", "test.txt": "\n".join(CLIPS["clip"][-4:])}
    drafted(project, {"scores.csv": LABELS, "favourites.txt": "dune_crf20.mp4\n", **lists})
    project.write("pipeline.yaml", project.draft + "splits: {}\n")
    clips = pd.DataFrame(project.build("training_set").table("training_set"))
    assert len(clips) == 47
    assert set(clips["content"][clips["split"] == "test"]) == {"hill"}
    assert "#   favourites.txt" in project.draft


def test_a_list_whose_name_does_not_tell_its_use_is_asked_about(project):
    assert (
        only_entry(project, {"scores.csv": LABELS, "x.txt": "dune_crf20.mp4\n"})["exclude"] == "???"
    )


def test_two_sessions_of_raters_do_not_pass_for_two_tests(project):
    drafted(project, {"monday.csv": LONG[:144], "friday.csv": LONG[144:]})
    assert "more raters" in project.refusal()


def test_an_earlier_runs_outputs_are_not_inputs(project):
    first = drafted(project, {"scores.csv": LABELS})
    project.out = project.data / "results"
    project.run()
    assert drafted(project) == first
    assert "results" not in project.draft


@pytest.mark.parametrize(
    "text", ["x: y # z", "no", "1e3", "*x", 'it\'s "so"', "é\u2028splits: 3", "x\nsplits: 3", "???"]
)
def test_users_text_stays_text(project, text):
    table = LABELS.rename(columns={"clip": text})
    manifest = drafted(project, {f"{text} [1].csv": table, f"{text}.pdf": b"%PDF\0"})
    assert set(manifest) == {"corpora"}
    assert_is_the_test(project)
