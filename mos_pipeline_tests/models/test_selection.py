"""No answer among a model's features, under whatever name."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mos_pipeline.base.errors import Refusal
from mos_pipeline.dataset.examples import upstream_clips
from mos_pipeline.manifest import ModelSettings
from mos_pipeline.models.fitting.selection import select_features
from mos_pipeline.steps import Run
from mos_pipeline.store.build import Folders, side_work
from mos_pipeline_tests.dataset.labs import FEATURES, lab, labs
from mos_pipeline_tests.project import ROOT, Project

CASES = ROOT / "mos_pipeline_tests/cases"


def selected(project, table, columns, listed=None):
    """The features that a model would use, once these columns are joined; and its warnings."""
    joined = pd.concat([table[["src", *FEATURES]], pd.DataFrame(columns)], axis=1)
    labs(project, {"lab": table}, {"lab": joined}, models={"m": {}}).build("training_set")
    folders, warnings = Folders(project.data, project.out), []
    with side_work(Run(folders).steps["model_m"], folders, "test") as work:
        features, *_ = select_features(
            ModelSettings(features=listed), upstream_clips(work), warnings
        )
    return features, warnings


def panel(raters, missing=0.0):
    """A lab whose scores are the means of some raters' votes, and those votes."""
    table, rng = lab(sources=60), np.random.default_rng(0)
    votes = (table[["mos"]].to_numpy() + rng.normal(0, 15, (240, raters))).clip(0, 100).round()
    votes[rng.random(votes.shape) < missing] = np.nan
    votes = pd.DataFrame(votes).add_prefix("x")
    return table.assign(mos=votes.mean(axis=1).round(1)), votes


def test_a_rounded_score_under_another_name_is_left_out(tmp_path):
    project = Project(tmp_path, CASES / "score-as-feature").build("model_m")
    assert project.outcome("model_m").card["features"] == ["sharp", "noise"]
    assert "label (so close to mos that it may be a copy)" in project.warnings


def test_a_sheet_of_votes_joined_to_itself_has_no_feature(tmp_path):
    with pytest.raises(Refusal, match="no feature to learn from, but for user1"):
        Project(tmp_path, CASES / "raters-as-features").build("model_m")


@pytest.mark.parametrize(("raters", "missing"), [(3, 0), (24, 0), (12, 0.1)])
def test_votes_are_left_out_though_the_labels_give_no_spread(project, raters, missing):
    assert selected(project, *panel(raters, missing))[0] == FEATURES


def test_the_labels_own_noise_tells_a_coarse_copy_from_a_good_feature(project):
    table = lab().assign(mos_std_dev=20, n_ratings=16)
    rng = np.random.default_rng(0)
    columns = {"coarse": (table["mos"] / 5).round(), "good": table["mos"] + rng.normal(0, 5, 48)}
    table[FEATURES] += rng.normal(0, 0.3, (48, 2))
    assert selected(project, table, {"coarse": columns["coarse"]})[0] == FEATURES
    assert selected(project, table, {"good": columns["good"]})[0] == [*FEATURES, "good"]


def test_a_copy_is_found_through_a_curve_with_gaps_or_in_parts(project):
    table, rng = lab(sources=20), np.random.default_rng(0)
    half = rng.normal(0, 30, 80)
    columns = {"curved": np.exp(table["mos"] / 20), "sparse": table["mos"][::3]}
    columns |= {"one": half, "other": table["mos"] - half, "noise": rng.normal(size=80)}
    assert selected(project, table, columns)[0] == [*FEATURES, "noise"]


def test_a_header_alone_leaves_out_only_what_is_named_like_the_target(project):
    names = ["MOSChunk05", "crowdMos", "human_faces", "subject_area", "mosaic"]
    columns = dict(zip(names, np.random.default_rng(0).normal(size=(5, 48)), strict=True))
    assert selected(project, lab(), columns)[0] == [*FEATURES, *names[2:]]


def test_counts_of_votes_and_the_ends_of_an_interval_are_left_out(project):
    table, rng = lab(sources=30), np.random.default_rng(0)
    raters = rng.integers(10, 200, len(table))
    chances = stats.binom.pmf(range(5), 4, table[["mos"]] / 100)
    counts = pd.DataFrame(rng.multinomial(raters, chances), columns=range(1, 6))
    table["mos"] = (counts @ np.arange(0, 101, 25) / raters).round(1)
    ends = {"ci_low": table["mos"] - 50 / raters**0.5, "ci_high": table["mos"] + 50 / raters**0.5}
    assert selected(project, table, counts.add_prefix("votes_").assign(**ends))[0] == FEATURES


def test_a_model_that_beats_the_labels_noise_is_refused_unless_its_features_are_named(project):
    table = lab(sources=70).assign(mos_std_dev=20, n_ratings=16)
    table["mos"] = 50 + 40 * table["adm2"] * table["motion2"]
    joined = {"lab": table[["src", *FEATURES]].set_axis(["src", "a", "b"], axis=1)}
    with pytest.raises(Refusal, match="less than the labels' own noise"):
        labs(project, {"lab": table}, joined, models={"m": {}}).build("model_m")
    labs(project, {"lab": table}, joined, models={"m": {"features": ["a", "b"]}}).build("model_m")
    assert project.outcome("model_m").headline["rmse"] < 2.5


def test_scores_that_are_rounded_or_scaled_by_source_are_left_out(project):
    table = lab(sources=40).assign(mos_std_dev=15, n_ratings=20)
    table["mos"] += np.random.default_rng(1).normal(0, 4, len(table))
    by_source = table.groupby("content")["mos"]
    columns = {
        "grade": (table["mos"] / 25).round(),
        "z": (table["mos"] - by_source.transform("mean")) / by_source.transform("std"),
        "loss": by_source.transform("max") - table["mos"],
        "miss": 30 * table["adm2"] - table["mos"],
    }
    assert selected(project, table, columns)[0] == FEATURES


def test_a_setting_that_sorts_clips_into_distant_grades_is_a_feature(project):
    table, crf = lab(), np.tile([40, 34, 28, 22], 12)
    table["mos"] = 170 - 4 * crf + np.random.default_rng(0).normal(0, 2, 48)
    assert selected(project, table, {"crf": crf})[0] == [*FEATURES, "crf"]


@pytest.mark.slow
def test_many_columns_that_could_fit_anything_are_no_answer(project):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(48, 500))).add_prefix("f")
    assert len(selected(project, lab(), noise)[0]) == 502


@pytest.mark.parametrize(("listed", "used"), [(["f_*"], ["f_a"]), (["f_*", "f_b"], ["f_a", "f_b"])])
def test_only_its_name_brings_a_copy_back_and_a_glob_does_not(project, listed, used):
    features, [warning] = selected(
        project, lab(), {"f_a": lab()["adm2"], "f_b": lab()["mos"]}, listed
    )
    assert features == used
    assert "f_b (so close to mos" in warning


def test_a_glob_that_matches_nothing_is_refused(project):
    with pytest.raises(Refusal, match=r"No clip has a feature or column 'adm2_\*'"):
        selected(project, lab(), {}, ["adm2_*"])


@pytest.mark.parametrize("placeholder", [0, -1, 50, 999])
def test_a_copy_is_found_though_a_number_stands_for_its_gaps(project, placeholder):
    table = lab(sources=30)
    copy = table["mos"].mask(table.index % 20 == 0, placeholder)
    assert selected(project, table, {"panel": copy})[0] == FEATURES


def test_scores_that_fall_as_every_clear_metric_rises_are_refused(project):
    table = lab()
    with pytest.raises(Refusal, match=r"scores of lab fall as adm2 improves.*higher_is_better"):
        selected(project, table.assign(mos=100 - table["mos"]), {})


def test_a_model_that_beats_its_labels_standard_error_gets_a_warning(project):
    labs(
        project,
        {"lab": lab().assign(mos_std_dev=16, n_ratings=16)},
        models={"m": {"features": FEATURES}},
    )
    assert "below the scores' own standard error, 4." in project.build("model_m").warnings


@pytest.mark.parametrize(("raters", "digits", "whole"), [(18, 6, 1), (24, 2, 1), (29, 1, 100)])
def test_shares_of_the_votes_are_left_out(project, raters, digits, whole):
    table, votes = panel(raters)
    shares = {"GoB": (votes >= 60).mean(axis=1), "PoW": (votes < 40).mean(axis=1)}
    honest = (table["mos"] + np.random.default_rng(1).normal(0, 12, 240)).clip(0, 100) / 100
    columns = (pd.DataFrame(shares).assign(honest=honest) * whole).round(digits)
    assert selected(project, table, columns)[0] == [*FEATURES, "honest"]


def test_beside_a_copy_of_the_scores_what_nearly_gives_them_is_left_out_too(project):
    table, votes = panel(18)
    columns = {"zscore": stats.zscore(table["mos"]), "middle": votes.median(axis=1)}
    columns["lower"] = table["mos"] - 2 * votes.sem(axis=1) + votes["x0"] / 20
    columns["fair"] = table["mos"] + np.random.default_rng(1).normal(0, 15, 240)
    assert selected(project, table, columns)[0] == [*FEATURES, "fair"]


def test_settings_and_small_numbers_are_no_shares_of_votes(project):
    table = lab(sources=30)
    rough = table["mos"] + np.random.default_rng(0).normal(0, 10, len(table))
    columns = {"jpeg": (rough / 5).round().clip(0, 20) * 5, "qp": (50 - rough / 4).round()}
    columns["tiny"] = (rough / 3).round().clip(0) / 5000
    assert selected(project, table, columns)[0] == [*FEATURES, *columns]


def test_a_measured_share_of_the_frames_is_not_taken_for_one_of_the_votes(project):
    table, votes = panel(24)
    columns = pd.DataFrame({"nr_frozen_share": (votes < 40).mean(axis=1)})
    assert selected(project, table, columns)[0] == [*FEATURES, "nr_frozen_share"]
