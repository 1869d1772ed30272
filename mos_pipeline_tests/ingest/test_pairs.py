from itertools import combinations

import numpy as np
import pandas as pd
import pytest

PAIRS = "a,b,winner,count\nx,y,x,3\nx,y,y,1\ny,z,a,3\ny,z,B,1\np,q,p,2\np,q,tie,2\n"


def pairs(project, text, anchors=None, **settings):
    known = {"anchors": project.write("known.csv", f"src,mos\n{anchors}")} if anchors else {}
    return project.corpus("a.csv", text, "duels", kind="pairs", **known, **settings)


def test_strengths_follow_the_odds_and_a_tie_is_half_a_win(project):
    table = pairs(project, PAIRS).run().csv("pair_scores/duels")
    assert list(table["component"]) == [1, 1, 1, 2, 2]
    assert list(table["strength"] / np.log(3)) == pytest.approx([1, 0, -1, 0.5, -0.5], abs=1e-6)
    assert (table["strength_low"] < table["strength"]).all()
    assert (project.summary["dropped_unanchored"], project.rows) == (5, [])


def test_only_a_component_with_two_anchors_enters_the_corpus(project):
    pairs(project, PAIRS, "x.mp4,80\nz,20\np,50").run()
    assert project.column("mos") == pytest.approx([80, 50, 20])
    assert set(project.column("mos_native_scale")) == {"bradley-terry-1"}
    assert project.summary["dropped_unanchored"] == 2
    assert project.csv("pair_scores/duels")["slope"][0] == pytest.approx(30 / np.log(3))


def test_anchors_that_contradict_the_comparisons_are_not_used(project):
    assert pairs(project, PAIRS, "x,20\nz,80").run().rows == []
    assert "do not rise" in project.warnings


@pytest.mark.parametrize(("anchors", "cause"), [("x,80\nz,120", "line 3"), ("x,4\nz,2", "0-100")])
def test_unusable_anchors_are_refused(project, anchors, cause):
    assert cause in pairs(project, PAIRS, anchors).refusal()


def test_a_clip_that_never_loses_gets_a_finite_score_and_a_warning(project):
    table = pairs(project, PAIRS + "champion,x,champion,9\n").run().csv("pair_scores/duels")
    assert np.isfinite(table["strength_high"]).all()
    assert table["src"][table["strength"].idxmax()] == "champion"
    assert "champion" in project.warnings


def test_comparisons_add_up_apart_from_clips(project):
    text = PAIRS + "x,x,x,1\nx,y,z,1\nx,y,x,many\nx,=1+1,x,1\nx,gone,x,1\n"
    summary = pairs(project, text, exclude=project.write("x.txt", "gone")).run().summary
    counts = [
        summary[f"comparisons_{name}"]
        for name in ("in", "dropped_malformed", "dropped_excluded", "out")
    ]
    assert counts == [11, 3, 1, 7]
    assert (summary["rows_in"], summary["dropped_excluded"]) == (7, 1)
    assert "'=1+1" in list(project.csv("pair_scores/duels")["src"])


@pytest.mark.parametrize(
    "text",
    [
        "Winner,Loser\nx,y\nx,y\nx,y\ny,x",
        "loser,winner,n\ny,x,3\nx,y,1",
        "a,b,wins_a,wins_b\nx,y,3,1\ny,x,0,0",
        "a,b,a_wins,b_wins,ties,n\nx,y,2,0,2,4",
        "a,b,winner,count\nx,y,x,3\nx,y,y,1\nx,y,y,",
    ],
)
def test_the_usual_layouts_of_pairs_give_the_same_wins(lab, text):
    assert lab.entry(text, kind="pairs").read().details["wins"].to_dict() == {"x": 3, "y": 1}


def test_anchors_with_no_rows_are_refused(lab):
    lab.entry(PAIRS, kind="pairs", anchors=lab.write("anchors.csv", "src,mos\n"))
    assert "anchors.csv has no rows" in lab.refusal()


def _duels(raters):
    rng = np.random.default_rng(0)
    rows = [
        (rater, f"c{a}", f"c{b}", f"c{a if rng.random() < 0.5 + (a - b) / 30 else b}")
        for rater in raters
        for a, b in combinations(range(14), 2)
    ]
    return pd.DataFrame(rows, columns=["observer", "a", "b", "winner"])


@pytest.mark.parametrize(
    "files",
    [
        {"all": _duels("pqrstu"), "first": _duels("pq").iloc[::-1]},
        {name: own.drop(columns="observer") for name, own in _duels("pqrstu").groupby("observer")}
        | {"p (1)": _duels("p").drop(columns="observer")},
    ],
)
def test_comparisons_that_another_file_already_has_count_once(project, files):
    once = pairs(project, _duels("pqrstu").to_csv(index=False)).run().csv("pair_scores/duels")
    paths = [project.write(f"{name}.csv", own.to_csv(index=False)) for name, own in files.items()]
    table = pairs(project, "", path=paths).run().csv("pair_scores/duels")
    pd.testing.assert_frame_equal(table, once)
    assert project.summary["comparisons_out"] == 6 * 91
    assert paths[-1] in project.warnings


def test_a_winner_may_be_numbered_by_its_side(project):
    table = pairs(project, "a,b,winner\nx,y,1\nx,y,1\ny,x,2\ny,x,1").run().csv("pair_scores/duels")
    assert list(table["wins"]) == [3, 1]


@pytest.mark.parametrize("rows", ["x,y,0\nx,y,1\ny,x,2\n", "3,4,1\n4,3,2\n"])
def test_numbers_that_could_mean_something_else_are_no_sides(project, rows):
    assert "its winner is neither" in pairs(project, "a,b,winner\n" + rows * 9).refusal()


def test_raters_numbers_are_not_offered_as_wins(project):
    refusal = pairs(project, "observer,a,b,pick\n1,x,y,1\n1,x,y,2\n2,x,y,1\n2,x,y,1").refusal()
    assert "winner: pick" in refusal
    assert "wins_a" not in refusal


def test_a_session_numbered_1_is_not_offered_as_the_verdict(project):
    refusal = pairs(project, "session_id,a,b,pick\n1,x,y,1\n1,x,y,0\n1,y,x,1").refusal()
    assert "a_won: pick" in refusal
    assert "a_won: session_id" not in refusal


@pytest.mark.parametrize(("seed", "counted"), [(0, 200), (1, 400)])
def test_win_counts_are_added_up_unless_a_file_repeats_them_all(project, seed, counted):
    table = pd.DataFrame(combinations("vwxyz", 2), columns=["a", "b"])
    wins = (np.random.default_rng(each).binomial(20, 0.6, 10) for each in (0, seed))
    texts = (table.assign(wins_a=won, wins_b=20 - won).to_csv(index=False) for won in wins)
    paths = [project.write(f"{at}.csv", text) for at, text in enumerate(texts)]
    assert pairs(project, "", path=paths).run().csv("pair_scores/duels")["wins"].sum() == counted


def test_a_short_retest_counts_although_most_raters_repeat_their_easy_answers(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        [(rater, *pair) for rater in range(100) for pair in combinations("vwxyz", 2)],
        columns=["observer", "a", "b"],
    )
    sessions = [table, table.sample(200, random_state=0)]
    for at, own in enumerate(sessions):
        a_won = own["b"].isin(["w", "y"]) ^ (rng.random(len(own)) < 0.05)
        project.write(f"{at}.csv", own.assign(a_won=1 * a_won).to_csv(index=False))
    assert pairs(project, "", path=["0.csv", "1.csv"]).run().summary["comparisons_out"] == 1200


def test_running_totals_of_wins_are_not_added_up(project):
    table = pd.DataFrame(combinations("uvwxyz", 2), columns=["a", "b"])
    wins = np.random.default_rng(0).binomial(7, 0.6, (3, 15)).cumsum(axis=0)
    for week, won in enumerate(wins, 1):
        totals = table.assign(wins_a=won, wins_b=7 * week - won)
        project.write(f"week{week}.csv", totals.to_csv(index=False))
    refusal = pairs(project, "", path="week*.csv").refusal()
    assert "week3.csv is at least that in week2.csv" in refusal


def test_a_glob_for_comparisons_passes_over_their_anchors(project):
    pairs(project, PAIRS, "x,80\nz,20", path="*.csv").run()
    assert project.column("mos") == pytest.approx([80, 50, 20])


def test_an_expert_who_answers_alike_twice_is_not_taken_for_a_copy(project):
    table = pd.DataFrame(combinations("qrstuvwxyz", 2), columns=["a", "b"])
    table = table.assign(observer="p", a_won=table.index % 2)
    paths = [project.write(f"{at}.csv", table.to_csv(index=False)) for at in (1, 2)]
    assert "put them in one file" in pairs(project, "", path=paths).refusal()
    both = pd.concat([table, table]).to_csv(index=False)
    assert pairs(project, both).run().summary["comparisons_out"] == 90
