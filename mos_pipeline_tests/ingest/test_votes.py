import numpy as np
import pandas as pd
import pytest

from mos_pipeline_tests.draft.folders import CLIPS, MOS
from mos_pipeline_tests.draft.folders import LONG as LONG_TEST
from mos_pipeline_tests.project import ONE_TO_FIVE

WIDE = "index,clip,content,r1,r2,r3,MOS\n0,a,s,1,2,3,2\n1,b,s,5,,4,4.5\n2,c,t,NA,,2,2\n"
LONG = "clip,content,subject,score\na,s,r1,1\nb,s,r1,5\na,s,r2,2\na,s,r3,3\nb,s,r3,4\nc,t,r3,2\n"


def votes(project, content, name="a.csv", **settings):
    return project.corpus(name, content, "panel", kind="votes", scale=ONE_TO_FIVE, **settings)


@pytest.mark.parametrize("text", [WIDE, LONG, WIDE.replace(",", ";")])
def test_wide_and_long_votes_with_gaps_give_mean_spread_and_count(project, text):
    votes(project, text).run()
    assert project.scores == {"a": 2, "b": 4.5, "c": 2}
    assert project.column("mos_std_dev") == pytest.approx([1, 0.5**0.5, None])
    assert project.column("n_ratings") == [3, 2, 1]
    assert project.column("content") == ["s", "s", "t"]
    assert list(project.csv("raters/panel")["rater"]) == ["r1", "r2", "r3"]


def test_bad_votes_are_counted_apart_from_clips(project):
    text = LONG + "a,s,r4,9\nb,s,r4,x\nd,t,r4,0\ne,t,r1,3\n"
    summary = votes(project, text, exclude=project.write("x.txt", "e")).run().summary
    expected = {
        "votes_in": 10,
        "votes_out": 6,
        "votes_dropped_bad_scale": 2,
        "votes_dropped_malformed": 1,
        "votes_dropped_excluded": 1,
        "rows_in": 5,
        "rows_out": 3,
        "dropped_bad_scale": 1,
        "dropped_excluded": 1,
    }
    assert {name: summary[name] for name in expected} == expected
    assert (8, "votes_dropped_bad_scale") in project.drops


def test_a_numeric_column_that_is_no_rater_is_refused_until_kept(project):
    text = "clip,crf,r1,r2\n" + "".join(f"c{crf},{crf},3,4\n" for crf in (2, 20, 30, 40))
    assert "crf" in votes(project, text).refusal()
    assert votes(project, text, keep=["crf"]).run().column("mos_native") == [3.5] * 4


def test_summaries_are_no_raters_and_their_mean_shows_that_an_unheaded_column_is_one(lab):
    lab.entry("clip,r1,,r3,Mean rating,95% CI,SD\na,2,5,2,3,2.5,1.73", kind="votes")
    roles = lab.follow("columns").outcome.roles
    assert (lab.mos, list(roles.values())) == ({"a": 50}, ["src", *["rater"] * 3, *["ignored"] * 3])


def test_a_file_for_each_rater_is_read(project):
    project.write("b.csv", "clip,score\na,4")
    votes(project, "clip,score\na,3", path="*.csv", method="bt500").run()
    assert list(project.csv("raters/panel")["rater"]) == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    "rows", ["quality\na,1,3\na,2,4", "score\na,1,3\na,2,4", "score\na,p,3\na,q,4"]
)
def test_a_long_table_with_an_unknown_rater_column_is_not_taken_for_wide(lab, rows):
    lab.entry(f"clip,who,{rows}", kind="votes").follow("columns")
    assert (lab.mos, lab.outcome.roles["who"]) == ({"a": 62.5}, "rater")


def test_a_recovered_score_past_the_end_of_the_scale_is_kept(project):
    rows = [
        (f"c{n}", rater, 2 + n % 2 + bias)
        for n in range(8)
        for rater, bias in (("hard", -1), ("kind", 1))
    ]
    table = pd.DataFrame([*rows, ("best", "hard", 5)], columns=["clip", "rater", "vote"])
    assert votes(project, table, method="p910").run().scores["best"] == pytest.approx(6)


@pytest.mark.parametrize(
    "text",
    [
        "Timestamp,Name,Age,park.mp4,sea.mp4\n1 May,Anna,25,5,2\n2 May,Bob,31,4,\n3 May,Cy,4,3,2",
        "park.mp4,sea.mp4\n5,2\n4,NA\n3,2",
        "subject,age,park.mp4,sea.mp4,mean\ns1,25,5,2,3.5\ns2,31,4,,4\ns3,40,3,2,2.5\nSD,7,1,0,1",
        "subject,age,V1,V2,mean\ns1,25,5,2,3.5\ns2,31,4,,4\ns3,40,3,2,2.5",
    ],
)
def test_votes_with_a_row_for_each_rater_are_read_that_way(lab, text):
    lab.entry(text, kind="votes").read()
    assert list(lab.by_name("mos").values()) == [75, 25]
    assert list(lab.by_name("mos")) in (["park.mp4", "sea.mp4"], ["V1", "V2"])
    assert (lab.outcome.counters["raters"], lab.outcome.counters["votes_out"]) == (3, 5)


def test_votes_that_may_lie_either_way_are_refused(lab):
    lab.entry("Timestamp,Name,V1,V2\nx,p,5,3\ny,q,3,1", kind="votes")
    assert lab.follow("columns").mos == {"V1": 75, "V2": 25}
    assert lab.follow("columns", 1).mos == {"p": 75, "q": 25}


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (("Anna", "Bob"), ("park_a", "park_b")),
        (("Anna", "Bob"), ("park_q20", "park_q30")),
        (("p", "q"), ("Video 1", "Video 2")),
        (("Subject 1", "Subject 2"), ("park", "sea")),
    ],
)
def test_names_that_suggest_a_row_for_each_rater_are_refused(lab, rows, columns):
    lab.entry(f"Name,{','.join(columns)}\n{rows[0]},5,3\n{rows[1]},3,1", kind="votes")
    results = [lab.follow("columns", nth).by_name("mos") for nth in (0, 1)]
    assert all(dict(zip(names, (75, 25), strict=True)) in results for names in (rows, columns))


@pytest.mark.parametrize("raters", ["r_1,r_2", "s01,s02", "Subject 1,Subject 2"])
def test_plain_clip_names_beside_raters_are_not_doubted(lab, raters):
    lab.entry(f"name,{raters}\npark,5,3\nsea,3,1", kind="votes")
    assert lab.read().mos == {"park": 75, "sea": 25}


def test_numbered_raters_in_any_language_need_no_setting(lab):
    lab.entry("name,Proband1,Proband2\npark_1,5,3\nsea_1,3,1", kind="votes")
    assert lab.read().mos == {"park_1": 75, "sea_1": 25}


def test_a_header_with_no_votes_is_refused_for_that(lab):
    assert "no readable rows" in lab.entry("clip,r1,r2", kind="votes").refusal()


def test_other_numbers_beside_columns_of_clips_are_refused(lab):
    lab.entry("name,expertise,a.mp4,b.mp4\nAnna,2,5,1\nBob,3,5,3", kind="votes")
    assert lab.follow("ignore").mos == {"a.mp4": 100, "b.mp4": 25}


@pytest.mark.parametrize(
    "text",
    [
        "user,video,rating\np,a.mp4,5 - Excellent\nq,a.mp4,Fair (3)\np,b.mp4,1 Bad",
        "clip,r1,r2\na.mp4,5: Imperceptible,3 (slightly annoying)\nb.mp4,1 = very annoying,",
        "name,a.mp4,b.mp4\nAnna,5 - Excellent,1 - Bad\nBob,3 - Fair,",
    ],
)
def test_a_vote_may_carry_the_word_for_its_grade(lab, text):
    assert lab.entry(text, kind="votes").read().mos == {"a.mp4": 75, "b.mp4": 0}


@pytest.mark.parametrize(
    "files",
    [
        {"all": LONG_TEST, "first": LONG_TEST[:96].iloc[::-1]},  # an earlier export, in any order
        {name: own.drop(columns="rater") for name, own in LONG_TEST.groupby("rater")}
        | {"bob (1)": LONG_TEST[48:96].drop(columns="rater")},
    ],
)
def test_votes_that_another_file_already_has_count_once(lab, files):
    paths = [lab.write(f"{name}.csv", table.drop(columns="crf")) for name, table in files.items()]
    lab.entry("", kind="votes", path=paths).read()
    assert lab.mos == dict(zip(CLIPS["clip"], 25 * (MOS - 1), strict=True))
    assert set(lab.by_name("n_ratings").values()) == {6}
    assert {drop["file"] for drop in lab.drops} == {paths[-1]}
    assert paths[-1] in lab.warnings


def test_a_second_session_counts_although_one_rater_repeats_every_vote(lab):
    first = LONG_TEST.drop(columns="crf")
    second = first.assign(vote=first["vote"].where(first["rater"] == "bob", 6 - first["vote"]))
    lab.entry(first, kind="votes", path=["a.csv", lab.write("b.csv", second)]).read()
    assert set(lab.by_name("n_ratings").values()) == {12}


def test_a_survey_names_its_clips_in_the_questions_below_the_header(lab):
    questions = "Response ID,Rate it - park_low.mp4,How good is it? - sea.mp4"
    text = f"ResponseId,Q1,Q2\n{questions}\nR_1,5,3\nR_2,5,3\n"
    lab.entry(text, kind="votes", columns={"rater": "ResponseId", "clips": ["Q1", "Q2"]}).read()
    assert lab.mos == {"park_low.mp4": 100, "sea.mp4": 50}


def test_an_anonymous_forms_earlier_download_adds_no_votes(lab):
    form = LONG_TEST.pivot(index="rater", columns="clip", values="vote")
    paths = [lab.write(f"form ({size}).csv", form[:size]) for size in (2, 6, 4)]
    lab.entry("", kind="votes", path=paths).read()
    assert set(lab.by_name("n_ratings").values()) == {6}


def test_anonymous_raters_of_a_short_form_may_agree_by_chance(lab):
    votes = np.random.default_rng(0).integers(1, 6, (2, 300, 2))
    forms = (pd.DataFrame(each, columns=["a.mp4", "b.mp4"]) for each in votes)
    paths = [lab.write(f"{at}.csv", form) for at, form in enumerate(forms)]
    lab.entry("", kind="votes", path=paths).read()
    assert set(lab.by_name("n_ratings").values()) == {600}


@pytest.mark.parametrize("order", [1, -1])
def test_raters_who_went_on_after_an_export_count_once(lab, order):
    votes = LONG_TEST.drop(columns="crf").sample(frac=1, random_state=0)
    paths = [lab.write("early.csv", votes[:150]), lab.write("late.csv", votes)][::order]
    lab.entry("", kind="votes", path=paths).read()
    assert set(lab.by_name("n_ratings").values()) == {6}


def test_a_few_clips_that_every_batch_repeats_are_no_copies(lab):
    votes, (*_, last) = LONG_TEST.drop(columns="crf"), CLIPS["content"]
    again = votes["content"].isin([last, "pier"])
    halves = (votes[again | (votes.index % 2 == half)] for half in (0, 1))
    paths = [lab.write(f"batch{at}.csv", half) for at, half in enumerate(halves)]
    lab.entry("", kind="votes", path=paths).read()
    assert set(lab.by_name("n_ratings").values()) == {6, 12}


def test_an_export_that_changes_a_vote_is_refused_with_its_line(lab):
    votes = LONG_TEST.drop(columns="crf")
    later = votes.assign(vote=votes["vote"].where(votes.index != 7, votes["vote"] % 5 + 1))
    lab.entry(votes, kind="votes", path=["a.csv", lab.write("b.csv", later)])
    assert "b.csv, line 9: this file repeats the votes of a.csv" in lab.refusal()


def test_a_later_export_may_fill_in_blank_votes(lab):
    votes = LONG_TEST.drop(columns="crf")
    early = votes.assign(vote=votes["vote"].where(votes.index != 7))
    lab.entry(early, kind="votes", path=["a.csv", lab.write("b.csv", votes)]).read()
    assert set(lab.by_name("n_ratings").values()) == {6}


def test_a_short_sheet_that_was_saved_twice_is_one_rater(lab):
    rng, clips = np.random.default_rng(0), [f"{at}.mp4" for at in range(24)]
    votes = rng.normal(np.linspace(1, 5, 24), 0.7, (10, 24)).round().clip(1, 5)
    for at, own in enumerate([*votes, votes[2]]):
        lab.write(f"s{at}.csv", pd.DataFrame({"clip": clips, "vote": own}))
    lab.entry("", kind="votes", path="s*.csv").read()
    assert set(lab.by_name("n_ratings").values()) == {10}


def test_a_stray_file_under_a_glob_is_refused_as_that(lab):
    lab.write("broken.csv", "clip\na.mp4")
    lab.entry("clip,vote\na.mp4,3\nb.mp4,4", kind="votes", path="*.csv")
    assert "glob under `path`" in lab.refusal()


def test_equal_sheets_that_are_too_short_to_be_sure_of_count_with_a_warning(lab):
    sheet = pd.DataFrame({"clip": [f"{at}.mp4" for at in range(12)], "vote": [1, 2, 4, 5] * 3})
    lab.entry(sheet, kind="votes", path=["a.csv", lab.write("b.csv", sheet)]).read()
    assert set(lab.by_name("n_ratings").values()) == {2}
    assert "earlier file (a.csv), and still count; remove the file if it is a copy" in lab.warnings


def test_a_retest_that_looks_like_a_copy_is_refused_and_counts_in_one_file(lab):
    sheet = pd.DataFrame({"rater": "bob", "clip": CLIPS["clip"], "vote": [1, 2, 4, 5] * 12})
    lab.entry(sheet, kind="votes", path=["a.csv", lab.write("b.csv", sheet)])
    assert "b.csv, line 2: the raters here give the same votes as in a.csv" in lab.refusal()
    lab.entry(pd.concat([sheet, sheet]), kind="votes").read()
    assert set(lab.by_name("n_ratings").values()) == {2}
