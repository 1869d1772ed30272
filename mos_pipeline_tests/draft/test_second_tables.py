"""Studies that spread over several files, as platforms export them. All scores are synthetic."""

import re

import pandas as pd
import pytest
import scipy.io

from mos_pipeline_tests.draft.folders import (
    CLIPS,
    LABELS,
    LONG,
    MOS,
    NAMED,
    NUMBERED,
    RATERS,
    SOURCES,
    VMAF,
    assert_is_the_test,
    drafted,
    only_entry,
    rows,
    workbook,
)
from mos_pipeline_tests.draft.test_videos_and_features import videos
from mos_pipeline_tests.ingest.conftest import Lab, offers

VOTES = LONG[["rater", "clip", "vote"]]
CHEAT = VOTES[:48].assign(rater="zed", vote=5)
CODED = [f"v{at * 7919 % 1000}.mp4" for at in CLIPS.index]


def test_each_experiment_takes_the_tables_beside_its_own_labels(project):
    files = {}
    for folder, order in (("one", 1), ("two", -1)):
        names = pd.DataFrame({"video": CODED})
        files[f"{folder}/{folder}.csv"] = names.assign(mos=MOS[::order])
        files[f"{folder}/list.csv"] = names.assign(source=CLIPS["content"].tolist()[::order])
        files[f"{folder}/metrics.csv"] = names.assign(vmaf=VMAF[::order])
    for name, entry in drafted(project, files)["corpora"].items():
        found = entry["content_in_table"], entry["features"]
        assert found == (f"{name}/list.csv", f"{name}/metrics.csv")


@pytest.mark.parametrize(
    ("headers", "names"), [(["id", "source"], range(48)), (["Blinded name", "Source file"], CODED)]
)
def test_a_table_of_sources_may_have_any_headers(project, headers, names):
    key = pd.DataFrame(dict(zip(headers, [names, CLIPS["content"]], strict=True)))
    drafted(project, {"mos.csv": LABELS[["mos"]].assign(video_id=names), "key.csv": key})
    assert_is_the_test(project)


def test_raters_that_another_table_rejects_are_left_out(project):
    people = pd.DataFrame(
        {"worker_id": [*RATERS, "zed"], "status": ["approved"] * 6 + ["rejected"]}
    )
    entry = only_entry(project, {"votes.csv": pd.concat([VOTES, CHEAT]), "workers.csv": people})
    assert entry["exclude_raters"] == ["zed"]
    assert_is_the_test(project)
    assert project.summary["votes_dropped_excluded"] == 48


def test_an_excluded_rater_must_exist_and_may_be_a_column(project):
    lab = Lab(project).entry("clip,r1,r2\na,1,3", kind="votes", exclude_raters="r3")
    assert "r3" in lab.refusal()
    assert lab.read(exclude_raters="R2").mos == {"a": 0}


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [("passed_check", "True", "False"), ("too_fast", "0", "1"), ("clip_type", "test", "gold")],
)
def test_a_column_that_may_mark_votes_as_unusable_is_asked_about(project, column, good, bad):
    votes = pd.concat([VOTES.assign(**{column: good}), CHEAT.assign(**{column: bad})])
    lab = Lab(project).entry(votes, kind="votes")
    assert offers(lab.refusal())[0] == {"only": {column: [good]}}


def test_a_counter_of_practice_trials_is_no_yes_or_no(project):
    votes = pd.concat([CHEAT[:3].assign(**{"practice.thisN": ["0", "1", "2"]}), VOTES])
    assert offers(Lab(project).entry(votes, kind="votes").refusal())[0] == {
        "only": {"practice.thisN": [""]}
    }


def test_a_list_may_begin_with_a_comment(project):
    listed = f"# broken playback\n{CLIPS['clip'][0]}\n"
    assert only_entry(project, {"mos.csv": LABELS, "exclude.txt": listed})["exclude"]


def test_a_second_session_is_no_copy_though_a_typo_widens_the_scale(project):
    first, second = NUMBERED.copy(), NUMBERED.copy()
    second.loc[5:, "s01"] = 3
    first.loc[0, "s02"] = second.loc[0, "s02"] = 44
    files = {"one.csv": CLIPS[["clip"]].join(first), "two.csv": CLIPS[["clip"]].join(second)}
    assert len(drafted(project, files)["corpora"]) == 2


def test_a_sheet_for_each_rater_is_offered_as_votes(project):
    sheets = {
        name: rows(own[["clip", "vote"]].sample(frac=1, random_state=at).assign(Order=range(48)))
        for at, (name, own) in enumerate(VOTES.groupby("rater"))
    }
    lab = Lab(project).entry(
        workbook(**sheets), file="a.xlsx", sheet=RATERS, columns={"mos": "vote"}
    )
    assert offers(lab.refusal())[0] == {"kind": "votes"}


def test_a_file_for_each_participant_is_one_entry_whatever_heads_the_vote(project):
    own = VOTES.rename(columns={"vote": "slider.response"}).groupby("rater")
    files = {f"data/{name}.csv": table for name, table in own}
    assert only_entry(project, files)["path"] == ["data/*.csv"]


def test_features_are_found_under_a_name_of_several_columns(project):
    parts = CLIPS[["content", "crf"]].rename(columns={"content": "sequence"})
    files = {"subjective.csv": parts.assign(mos=MOS), "objective.csv": parts.assign(vmaf=VMAF)}
    assert only_entry(project, files)["features"] == "objective.csv"


def test_a_name_in_a_list_of_one_finds_its_features(project):
    labels = LABELS.assign(clip='["videos/' + CLIPS["clip"] + '"]')
    files = {"mos.csv": labels, "metrics.csv": CLIPS[["clip"]].assign(vmaf=VMAF)}
    assert only_entry(project, files)["features"] == "metrics.csv"


def test_hidden_references_may_lie_among_the_encodes(project):
    names = CLIPS["clip"].str.replace("crf20.mp4", "ref.y4m")
    entry = only_entry(project, {"mos.csv": LABELS.assign(clip=names), **videos("v/", names)})
    assert entry["clips"] == entry["references"] == "v"
    assert f"{len(SOURCES)} of {len(SOURCES)} sources" in project.draft


STIMULI = CLIPS[["content", "crf"]].rename(columns={"content": "source"}).assign(video=CODED)
SCORES = pd.DataFrame({"video": CODED, "MOS": MOS})


def test_the_sheets_of_a_workbook_are_tables_of_their_own(project):
    metrics, notes = SCORES[["video"]].assign(vmaf=VMAF), [["Seat", "Screen"], [1, "left"]]
    book = workbook(Notes=notes, MOS=rows(SCORES), Stimuli=rows(STIMULI), Metrics=rows(metrics))
    entry = only_entry(project, {"study.xlsx": book})
    assert entry["sheet"] == "MOS"
    assert entry["features"] == {"path": "study.xlsx", "sheet": "Metrics"}
    assert "study.xlsx[Notes]" in project.draft.split("Not used")[1]
    assert_is_the_test(project)


def test_a_sheet_for_each_screen_is_an_entry_for_each(project):
    book = workbook(TV=rows(LABELS), Phone=rows(LABELS.assign(mos=MOS[::-1])))
    entries = drafted(project, {"mos.xlsx": book})["corpora"]
    assert {name: each["sheet"] for name, each in entries.items()} == {
        "mos_tv": "TV",
        "mos_phone": "Phone",
    }


def test_a_sheet_for_each_rater_is_drafted_as_one_entry(project):
    sheets = {name: rows(own[["clip", "vote"]]) for name, own in VOTES.groupby("rater")}
    assert only_entry(project, {"a.xlsx": workbook(**sheets)})["sheet"] == sorted(RATERS)
    assert_is_the_test(project)


def test_sheets_named_train_and_test_give_the_official_split(project):
    book = workbook(Train=rows(LABELS[:36]), Test=rows(LABELS[36:]))
    assert only_entry(project, {"mos.xlsx": book})["sheet"] == ["Train", "Test"]
    clips = assert_is_the_test(project)
    assert {*clips.query("split == 'test'")["src"]} == {*LABELS["clip"][36:]}


GENRES = ["Gaming", "Sports", "Lecture", "Vlog", "Animation", "News"]


def test_a_genre_that_begins_the_names_is_not_their_source(project):
    genres = GENRES * 8
    names = [f"{genre}_720P-{at * 7919 % 65536:04x}" for at, genre in enumerate(genres)]
    table = pd.DataFrame({"vid": names, "category": genres, "mos": MOS})
    assert "columns" not in only_entry(project, {"mos.csv": table})


def test_an_original_and_the_copies_that_extend_its_name_are_one_source(project):
    originals = [f"{genre}_720P-{at * 7919 % 65536:04x}" for at, genre in enumerate(GENRES * 2)]
    names = [f"{name}{end}.mp4" for name in originals for end in ("", "_cbr", "_vod", "_vod_lb")]
    drafted(project, {"mos.csv": pd.DataFrame({"video": names, "mos": MOS})})
    assert_is_the_test(project)


@pytest.mark.parametrize(
    ("header", "kept", "rejected"),
    [("passed_screening", "yes", "no"), ("failed", 0, 1), ("status", "passed", "failed")],
)
def test_raters_who_failed_a_screening_are_left_out(project, header, kept, rejected):
    people = pd.DataFrame({"subject": [*RATERS, "zed"], header: [kept] * 6 + [rejected]})
    files = {"votes.csv": pd.concat([VOTES, CHEAT]), "subjects.csv": people}
    assert only_entry(project, files)["exclude_raters"] == ["zed"]


@pytest.mark.parametrize("sides", [("video_left", "video_right"), ("Left clip", "Right clip")])
def test_compared_clips_may_be_headed_by_their_side(project, sides):
    names = CLIPS["clip"][:4]
    shown = [(a, b, side) for a in names for b in names for side in ("left", "right") if a != b]
    only_entry(project, {"pairs.csv": pd.DataFrame(shown, columns=[*sides, "choice"])})
    assert "no column is headed" not in project.draft


def test_a_sheet_of_clips_to_drop_is_asked_about(project):
    book = workbook(MOS=rows(LABELS), Excluded=rows(LABELS[["clip"]][:3]))
    assert only_entry(project, {"study.xlsx": book})["exclude"] == "???"


def joined_features(project):
    [file] = (project.out / "features").glob("*.parquet")
    return {*pd.read_parquet(file)} - {"src", "frame"}


def test_two_sheets_of_one_workbook_are_both_joined(project):
    names = CLIPS[["clip"]]
    sheets = {"A": rows(names.assign(vmaf=VMAF)), "B": rows(names.assign(psnr=VMAF / 3))}
    drafted(project, {"mos.csv": LABELS, "metrics.xlsx": workbook(**sheets)})
    assert_is_the_test(project)
    assert joined_features(project) == {"vmaf", "psnr"}


def test_a_table_about_the_raters_is_no_entry(project):
    people = pd.DataFrame({"Observer": RATERS, "Age": 30, "Acuity": [0.8, 1, 1.2] * 2})
    only_entry(project, {"mos.csv": LABELS, "observers.csv": people})
    assert_is_the_test(project)


@pytest.mark.parametrize(
    "small",
    [
        LABELS.groupby("content", as_index=False)["mos"].mean().rename(columns={"content": "SRC"}),
        CLIPS.assign(MOS=MOS).groupby("crf", as_index=False)["MOS"].mean().assign(name=[*"abcd"]),
        NUMBERED[:3].assign(clip=["good.mp4", "fair.mp4", "bad.mp4"]),
    ],
    ids=["means by source", "means by condition", "practice"],
)
def test_a_small_table_beside_the_test_is_asked_about(project, small):
    entries = drafted(project, {"a.xlsx": workbook(MOS=rows(LABELS), More=rows(small))})["corpora"]
    assert (entries["a_mos"]["path"], entries["a_more"]["path"]) == ("a.xlsx", "???")


def test_the_raters_z_scores_are_no_features(project):
    named = CLIPS[["clip"]].join(NAMED)
    scaled = CLIPS[["clip"]].join((NAMED - NAMED.mean()) / NAMED.std())
    entries = drafted(project, {"raw.csv": named, "z.csv": scaled})["corpora"]
    assert "features" not in entries["raw"]


def test_the_metrics_beside_the_means_go_with_the_votes(project):
    means = CLIPS[["clip"]].assign(mos=MOS, lowest=MOS - 0.5, SI=VMAF[::-1], VMAF=VMAF)
    only_entry(project, {"votes.csv": VOTES, "mos.csv": means})
    assert_is_the_test(project)
    assert joined_features(project) == {"vmaf"}
    assert "predictors: [vmaf, mine]" in project.draft


@pytest.mark.parametrize("is_beside", [True, False])
def test_a_column_that_groups_the_clips_under_an_unknown_header_is_asked_about(project, is_beside):
    key = SCORES.assign(Quelle=CLIPS["content"])
    files = {"mos.csv": SCORES, "key.csv": key[["video", "Quelle"]]}
    entry = only_entry(project, files if is_beside else {"mos.csv": key})
    assert entry["content_in_table" if is_beside else "columns"] == "???"
    project.draft = re.sub(r"\?{3} .*write (.*);.*", r"\1", project.draft)
    assert_is_the_test(project)


def test_a_sheet_for_each_session_is_offered_as_a_list_of_sheets(project):
    days = {"Day 1": NUMBERED.iloc[:, :3], "Day 2": NUMBERED.iloc[:, 3:]}
    book = workbook(**{day: rows(LABELS.iloc[:, :2].join(own)) for day, own in days.items()})
    first, _ = drafted(project, {"test.xlsx": book})["corpora"].values()
    [lines] = re.findall(r"`(sheet: .*?)`", project.draft)
    entry = first | offers(f"\n    {lines}")[0]
    project.manifest(corpora={"lab": entry}).build("unified_corpus")
    assert project.column("mos") == pytest.approx(25 * (MOS - 1))


def test_a_column_of_text_in_the_labels_order_is_no_matrix_of_features(project):
    project.write("labels.csv", LABELS)
    scipy.io.savemat(project.data / "refs.mat", {"x": CLIPS["content"].to_numpy(object)})
    assert "features" not in only_entry(project)


def test_an_entry_is_not_named_like_the_pooled_results(project):
    drafted(project, {"all.csv": LABELS.assign(vmaf=VMAF)})
    assert project.build("evaluation_metrics").csv("evaluation/metrics")["n"].any()


@pytest.mark.parametrize("columns", [["video"], ["mos", "video"]], ids=["as LIVE", "as TID2013"])
def test_scores_whose_names_are_in_another_file_are_not_taken_without_them(project, columns):
    scores = SCORES[["video"]].assign(mos=MOS)
    plain = {"sep": " ", "header": False, "index": False}
    files = {"mos.txt": scores["mos"].to_csv(**plain), "names.txt": scores[columns].to_csv(**plain)}
    assert drafted(project, files)["corpora"]["mos"]["path"] == "???"
    assert "names.txt has one for each row" in project.draft
