"""`models:` from the manifest to the published files."""

import hashlib
import json

import numpy as np
import onnxruntime as ort
import pandas as pd
import pytest
from scipy import stats

from mos_pipeline.base.errors import Refusal
from mos_pipeline_tests.dataset.labs import FEATURES, lab, labs, with_other_test_scores
from mos_pipeline_tests.project import ROOT, Project, sha

MODEL = {"m": {"features": FEATURES}}


def card(project):
    return json.loads((project.out / "models/m.json").read_text())


def predict(project, table):
    rows = table[card(project)["features"]].to_numpy(np.float32)
    session = ort.InferenceSession(project.out / "models/m.onnx")
    return session.run(None, {"features": rows})[0].ravel()


def test_the_scores_are_those_of_the_published_file_on_rows_it_never_saw(project):
    tables = {"one": lab("one"), "two": lab("two", seed=1)}
    scores = labs(project, tables, models=MODEL).build("model_m").csv("models/m_scores")
    assert scores[["protocol", "corpus", "n"]].to_numpy().tolist() == [
        [protocol, corpus, n * (2 if corpus == "all" else 1)]
        for protocol, n in {"test": 12, "folds": 36, "corpus_left_out": 36}.items()
        for corpus in ("one", "two", "all")
    ]
    test = tables["one"].query("split == 'test'")
    x, y = predict(project, test), test["mos"]
    expected = stats.pearsonr(x, y)[0], stats.spearmanr(x, y)[0], np.sqrt(np.mean((x - y) ** 2))
    assert list(scores.iloc[0, 3:6]) == pytest.approx(expected, abs=1e-3)
    assert scores["rmse"].max() < 4

    rows = pd.DataFrame(project.table("training_set")).query("split != 'test'")
    digest = hashlib.sha256("\n".join(sorted(set(rows["source_id"]))).encode()).hexdigest()
    assert card(project)["training_sources_sha256"] == digest


def test_a_corpus_left_out_shows_the_offset_that_folds_learn(project):
    two = lab("two", seed=1).eval("mos = mos / 2").eval("motion2 = motion2 + 5")
    labs(project, {"one": lab("one"), "two": two}, models=MODEL)
    project.build("model_m")
    rmse = project.csv("models/m_scores").query("corpus == 'all'").set_index("protocol").rmse
    assert rmse["corpus_left_out"] > 3 * rmse["folds"]


def test_a_corpus_is_not_left_out_while_another_shows_its_sources(project):
    tables = {"one": lab("one"), "two": lab("two", seed=1).assign(content=lab("one")["content"])}
    scores = labs(project, tables, models=MODEL).build("model_m").csv("models/m_scores")
    assert set(scores["protocol"]) == {"test", "folds"}
    assert "no corpus_left_out score for one" in project.warnings


def test_no_protocol_learns_a_score_that_only_its_own_source_reveals(project):
    """`signal` explains a PLCC of 0.6. A model that knew each source's offset would pass 0.9."""
    table, rng = lab(sources=100), np.random.default_rng(0)
    table[["a", "b", "c", "d", "mos"]] = rng.uniform(20, 80, (100, 5)).round().repeat(4, axis=0)
    table["signal"] = np.tile([-18, -6, 6, 18], 100)
    table["mos"] += table["signal"]
    tables = {"one": table[:260], "two": table[200:].assign(src="other-" + table["src"])}
    models = {"m": {"features": ["a", "b", "c", "d", "signal"]}}
    scores = labs(project, tables, models=models).build("model_m").csv("models/m_scores")
    assert set(scores["protocol"]) == {"test", "folds", "corpus_left_out"}
    assert scores["plcc"].max() < 0.7


def test_test_rows_take_no_part_in_a_model_its_features_its_folds_or_its_subsets(project):
    sections = {"models": {"m": {}}, "studies": {"s": {"model": "m", "subsets": {"a": ["adm2"]}}}}

    def fitted(table):
        joined = {"lab": table[["src", *FEATURES, "flag"]]}
        labs(project, {"lab": table.drop(columns="flag")}, joined, **sections)
        files = project.build("subsets_s").published()
        scores = project.csv("models/m_scores").set_index("protocol")["rmse"]
        learnt = card(project) | {"build": None, "inputs": None}  # digests of all the rows
        names = "models/m.onnx", "importance/s_subsets.csv"
        return [*map(files.get, names), learnt, list(scores["folds"])], list(scores["test"])

    table = lab().assign(flag=1)
    changed = with_other_test_scores(table)
    changed.loc[changed["split"] == "test", ["motion2", "flag"]] *= 2
    (before, test_before), (after, test_after) = fitted(table), fitted(changed)
    assert before == after
    assert test_before != test_after


def test_a_study_of_a_built_model_takes_its_target_and_the_test_rows_with_gaps_too(project):
    table = lab()
    table.loc[[0, 47], "motion2"] = np.nan
    labs(project, {"lab": table}, models=MODEL, studies={"s": {"model": "m"}})
    project.build("importance_s")
    outcome = project.outcome("importance_s")
    assert outcome.rows_used == "The study uses 12 clips of the test split."
    assert outcome.facts["intervals"].endswith("3 sources")
    tested = project.csv("models/m_scores")["plcc"][0]
    assert outcome.facts["baseline_plcc"] == pytest.approx(tested, abs=1e-5)


@pytest.mark.slow
def test_a_model_with_no_test_rows_says_so(project):
    labs(project, {"lab": lab().drop(columns="split")}, models=MODEL).run()
    assert set(project.csv("models/m_scores")["protocol"]) == {"folds"}
    assert "no test scores" in project.warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "sections", "words"),
    [
        (lab(), {"splits": None}, "add the line splits:"),
        (lab(sources=2), {}, "8 clips from 2 sources"),
        (lab().drop(columns="motion2"), {}, "no clip has a feature or column 'motion2'"),
        (lab().assign(motion2="n/a"), {}, "number for motion2"),
        (lab().assign(adm2=1, motion2=2), {}, "no feature varies in training (adm2, motion2)"),
        (lab(), {"models": {"m": {}}}, "no feature to learn from"),
        (lab(), {"models": {"m": {"features": ["adm2", "mos_native"]}}}, "the model's target"),
        (lab(), {"studies": {"s": {"model": "m", "split": "train"}}}, "only test rows"),
    ],
)
def test_what_cannot_be_fitted_fairly_is_refused(project, table, sections, words):
    assert words in labs(project, {"lab": table}, **{"models": MODEL} | sections).refusal().lower()


def test_joined_copies_of_the_score_are_not_features(project):
    table = lab()
    joined = table[["src", *FEATURES]].assign(
        mos=table["mos"], MOS_crowd=table["mos"].round(-1), y=table["mos"] / 25 + 1, mosaic=0
    )
    labs(project, features={"lab": joined}, models={"m": {}}).build("model_m")
    assert card(project)["features"] == FEATURES
    assert "y (so close to mos that it may be a copy), mosaic (constant)" in project.warnings


def test_a_target_with_frames_is_learnt_by_frame_and_never_from_itself(project):
    rng = np.random.default_rng(0)
    frames = lab()[["src"]].merge(pd.DataFrame({"frame": range(5)}), how="cross")
    frames[FEATURES] = rng.uniform(-1, 1, (240, 2))
    frames["vmaf"] = 50 + frames[FEATURES] @ [30, 10]
    frames["vmaf_neg"] = frames["vmaf"] - rng.uniform(0, 3, 240)
    sections = {
        "models": {"m": {"target": "vmaf"}},
        "evaluations": {"e": {"predictors": ["vmaf", "m"]}},
        "studies": {"s": {"model": "m"}},
    }
    labs(project, features={"lab": frames}, **sections).build("evaluation_e")
    assert (card(project)["features"], card(project)["training_rows"]) == (FEATURES, 180)
    assert predict(project, frames) == pytest.approx(frames["vmaf"], abs=1)
    project.build("importance_s")
    assert project.outcome("importance_s").rows_used.endswith("60 frames of the test split.")
    assert set(project.csv("evaluation/e")["n"]) == {12}


@pytest.mark.slow
@pytest.mark.parametrize("target", ["mos", "vmaf"])
def test_a_winner_takes_the_features_of_its_duplicate(project, target):
    winners = lab().assign(src_sha256=[sha(n) for n in range(48)])
    losers = winners[::-1].assign(src="copy-" + winners["src"], mos=winners["mos"] / 2)
    frames = losers[["src", *FEATURES]].assign(frame=0, vmaf=winners["mos"])
    tables = {"first": winners, "second": losers}
    model = {"features": FEATURES, "target": target}
    labs(project, tables, features={"second": frames}, models={"m": model}).run()
    assert card(project)["training_corpora"] == ["first"]
    assert predict(project, winners) == pytest.approx(winners["mos"], abs=7)


def test_a_clip_that_another_entry_excludes_shifts_no_features(project):
    table = lab().assign(src_sha256=[sha(n) for n in range(48)])
    tables = {"one": table, "two": table[:20].assign(src="copy-" + table["src"])}
    exclude = {"exclude": project.write("broken.txt", "copy-lab3.mp4\n")}
    labs(project, tables, {"one": table[["src", *FEATURES]]}, exclude, models=MODEL)
    project.build("model_m")
    assert card(project)["training_rows"] == 35
    assert predict(project, table) == pytest.approx(table["mos"], abs=7)


def test_every_clip_has_a_held_out_prediction_and_every_score_a_baseline(project):
    table = lab()
    table.loc[5, "mos"] -= 20
    scores = labs(project, {"lab": table}, models=MODEL).build("model_m").csv("models/m_scores")
    scores, made = scores.query("corpus == 'all'"), project.csv("models/m_predictions")
    assert list(made) == ["corpus", "src", "split", "target", "prediction"]
    assert made[["src", "split"]].to_numpy().tolist() == table[["src", "split"]].to_numpy().tolist()
    errors = (made["prediction"] - table["mos"]).pow(2).groupby(made["split"]).mean() ** 0.5
    assert list(errors) == pytest.approx(list(scores["rmse"]))

    train, test = table[:36], table[36:]
    line = np.polyval(np.polyfit(train["adm2"], train["mos"], 1), test["adm2"])
    assert set(scores["baseline"]) == {"adm2"}
    assert scores["baseline_rmse"].iloc[0] == pytest.approx(
        np.mean((line - test["mos"]) ** 2) ** 0.5
    )
    outcome = project.outcome("model_m")
    assert outcome.tables["worst"][0]["src"] == "lab5.mp4"
    assert (outcome.headline["protocol"], outcome.headline["sources"]) == ("folds", 9)
    assert "for a line on adm2" in outcome.facts["verdict"]


def test_the_headline_is_the_test_split_if_that_has_more_sources(project):
    table = lab().assign(split=["train"] * 20 + ["test"] * 28)
    headline = (
        labs(project, {"lab": table}, models=MODEL).build("model_m").outcome("model_m").headline
    )
    assert (headline["protocol"], headline["sources"], headline["n"]) == ("test", 7, 28)


def test_a_model_that_is_not_good_enough_leaves_the_last_good_one(project):
    def models(table, **require):
        return labs(project, {"lab": table}, models={"m": MODEL["m"] | {"require": require}})

    def files():
        return {name: data for name, data in project.published().items() if "models/" in name}

    models(lab(), srocc=0.9, plcc=0.9, rmse=5).build("model_m")
    good = files()
    with pytest.raises(Refusal, match=r"srocc is 0\.9\d+, where 1 is required, and its rmse is \d"):
        models(lab(seed=1), srocc=1, plcc=0.9, rmse=1).build("model_m")
    with pytest.raises(Refusal, match=r"m is not published.* does not beat the mean"):
        models(lab().assign(mos=lab(seed=2)["mos"])).build("model_m")
    assert files() == good


def test_a_feature_that_was_measured_in_two_ways_is_refused(tmp_path):
    project = Project(tmp_path, ROOT / "mos_pipeline_tests/cases/two-vmaf-models")
    with pytest.raises(Refusal, match="a and b cannot be pooled, because the VMAF model differs"):
        project.build("model_m")


def test_a_lossless_clip_is_learnt_and_scored_as_the_best(project):
    table = lab().eval("psnr = 35 + 10 * adm2")
    table.loc[[0, 9, 47], ["psnr", "mos"]] = np.inf, 95
    labs(project, {"lab": table}, models={"m": {"features": ["psnr"]}}).build("model_m")
    assert set(project.csv("models/m_predictions")["prediction"].nlargest(3).index) == {0, 9, 47}


def test_the_order_of_the_rows_changes_no_score(project):
    table = lab("one")
    before = labs(project, {"one": table}, models=MODEL).build("model_m").csv("models/m_scores")
    labs(project, {"one": table.sort_values("mos")}, models=MODEL).build("model_m")
    pd.testing.assert_frame_equal(project.csv("models/m_scores"), before, atol=1e-3)
