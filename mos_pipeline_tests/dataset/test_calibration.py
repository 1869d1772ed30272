import json
import shutil

import av
import numpy as np
import pandas as pd
import pytest

from mos_pipeline.base.errors import Refusal
from mos_pipeline_tests.project import PERCENT, ROOT, sha


def corpus(name, seed, gain=1, offset=0, span=(10, 95), noise=3):
    rng = np.random.default_rng(seed)
    vmaf = rng.uniform(*span, 400)
    quality = 20 + 55 * (vmaf / 100) ** 1.5
    return pd.DataFrame(
        {
            "src": [f"{name}{n}" for n in range(400)],
            "content": [f"{name}_scene{n % 25}" for n in range(400)],
            "vmaf": vmaf,
            "mos": offset + gain * (quality + rng.normal(0, noise, 400)),
        }
    )


def calibrated(project, tables, **sections):
    corpora = {
        name: {"path": project.write(f"{name}.csv", table), "scale": PERCENT}
        for name, table in tables.items()
    }
    project.manifest(corpora=corpora, calibration={"via": "vmaf"}, **sections).build("training_set")
    return project.csv("calibration").set_index("corpus"), pd.DataFrame(
        project.table("training_set")
    )


def test_a_planted_offset_and_gain_are_recovered_and_the_rest_left_alone(project):
    tables = {"a": corpus("a", 1), "b": corpus("b", 2), "off": corpus("c", 3, 0.8, 20, (35, 95))}
    verdicts, rows = calibrated(project, tables)
    assert list(verdicts["adopted"]) == [False, False, True]
    assert verdicts["slope"]["off"] == pytest.approx(1 / 0.8, rel=0.04)
    off = rows["corpus"] == "off"
    assert (rows["mos_calibrated"] - (rows["mos"] - 20) / 0.8)[off].abs().max() < 1.5
    assert rows["mos_calibrated"][~off].equals(rows["mos"][~off])
    assert list(rows["mos"]) == project.column("mos")


@pytest.mark.slow
def test_noisy_corpora_that_agree_are_not_shrunk(project):
    tables = {"a": corpus("a", 1, noise=7), "b": corpus("b", 2, span=(40, 95), noise=7)}
    verdicts, rows = calibrated(project, tables)
    assert rows["mos_calibrated"].equals(rows["mos"])
    assert verdicts["reason"].str.contains("no difference is established").all()
    assert project.outcome("calibration").verdict.startswith("Use mos, which")


@pytest.mark.parametrize("by_hash", [False, True])
@pytest.mark.slow
def test_corpora_that_share_clips_are_judged_by_their_disagreement(project, by_hash):
    lab = corpus("a", 1)
    crowd = lab.assign(mos=lab["mos"] + 10 + np.random.default_rng(2).normal(0, 2, 400))
    if by_hash:
        lab["src_sha256"] = crowd["src_sha256"] = lab["src"].map(sha)
        crowd["src"] += "_again"
        crowd["sd"], lab["sd"] = np.resize([10, 30], 400), 20
    verdicts, _ = calibrated(project, {"lab": lab, "crowd": crowd})
    assert list(verdicts["judged_by"]) == ["disagreement on shared clips"] * 2
    assert verdicts["adopted"].all()
    assert verdicts["error_after"].max() < 2.3 < 10 < verdicts["error_before"].min()
    assert list(verdicts["intercept"]) == pytest.approx([5, -5], abs=0.2)
    outcome = project.outcome("calibration")
    assert outcome.verdict.startswith("Use mos_calibrated. By shared clips, crowd lies 9.9 ")
    assert "goes from" not in outcome.verdict  # the difference decides, and not such a change
    assert outcome.tables["held_out"][0]["measure"] == "disagreement on shared clips"


@pytest.mark.slow
def test_a_numbered_name_in_two_corpora_is_no_shared_clip(project):
    names = {"src": [f"{n:03}.mp4" for n in range(400)]}
    tables = {"a": corpus("a", 1).assign(**names), "b": corpus("b", 2, offset=10).assign(**names)}
    verdicts, _ = calibrated(project, tables)
    assert list(verdicts["judged_by"]) == ["RMSE to the curve"] * 2
    assert verdicts["adopted"].all()


def test_stated_test_rows_take_no_part_even_without_splits(project):
    case = ROOT / "mos_pipeline_tests" / "cases" / "calibration-sees-test"
    shutil.copytree(case, project.data, dirs_exist_ok=True)
    before = project.build("training_set").published()["calibration.csv"]
    shutil.copy(case / "c_test_scores_changed.csv", project.data / "c.csv")
    assert project.build("training_set").published()["calibration.csv"] == before
    assert list(project.csv("calibration")["adopted"]) == [False, False, True]


@pytest.mark.slow
def test_logs_of_different_vmaf_models_are_refused(project):
    corpora = {}
    for name, model in (("a", "vmaf_v0.6.1"), ("b", "vmaf_4k_v0.6.1")):
        table = corpus(name, 1)[:12]
        for clip in table.itertuples():
            frames = [{"frameNum": 0, "metrics": {"vmaf": clip.vmaf}}]
            log = {"params": {"model": f"{model}.pkl"}, "frames": frames}
            project.write(f"{name}/{clip.src}.json", json.dumps(log))
        path = project.write(f"{name}.csv", table.drop(columns="vmaf"))
        corpora[name] = {"path": path, "scale": PERCENT, "features": f"{name}/*.json"}
    refusal = project.manifest(corpora=corpora, calibration={"via": "vmaf"}).refusal()
    assert "the VMAF model differs (vmaf_v0.6.1 and vmaf_4k_v0.6.1)" in refusal


@pytest.mark.slow
def test_vmaf_from_different_models_is_not_calibrated(project):
    lab = corpus("a", 1)
    verdicts, _ = calibrated(
        project, {"a": lab, "b": lab.assign(vmaf=lab["vmaf"] - 8, mos=lab["mos"] + 9)}
    )
    assert not verdicts["adopted"].any()
    assert "models differ" in project.warnings


def test_test_rows_take_no_part(project):
    tables = {"a": corpus("a", 1), "b": corpus("b", 2, offset=10)}
    before, rows = calibrated(project, tables, splits={"test": 0.3})
    tables["b"].loc[tables["b"]["src"].isin(rows["src"][rows["split"] == "test"]), "mos"] = 99
    after, _ = calibrated(project, tables, splits={"test": 0.3})
    assert "calibration" in project.rebuilt
    assert after.equals(before)


@pytest.mark.parametrize("other", [{"vmaf": None}, {"vmaf": 50}, {"mos": 50}, {"content": "one"}])
@pytest.mark.slow
def test_a_corpus_that_cannot_be_judged_is_unchanged(project, other):
    _, rows = calibrated(
        project, {"a": corpus("a", 1), "b": corpus("b", 2, offset=9).assign(**other)}
    )
    assert (rows["mos_calibrated"] == rows["mos"])[rows["corpus"] == "b"].all()
    assert "fewer than two corpora" in project.warnings


@pytest.mark.slow
def test_a_corpus_that_barely_follows_vmaf_does_not_crush_a_good_one(project):
    _, rows = calibrated(project, {"a": corpus("a", 1), "b": corpus("b", 2, 0.2, 40, noise=50)})
    assert rows["mos_calibrated"].equals(rows["mos"])
    assert "too weakly" in project.warnings


@pytest.mark.slow
def test_corpora_that_agree_on_a_kinked_curve_over_different_ranges_are_left_alone(project):
    spans = {"all": (10, 100), "high": (65, 100), "low": (10, 60)}
    tables = {name: corpus(name, seed, span=spans[name]) for seed, name in enumerate(spans)}
    for table in tables.values():
        table["mos"] += (table["vmaf"] - 75).clip(0) * 0.7 - 10
    assert not calibrated(project, tables)[0]["adopted"].any()


@pytest.mark.parametrize(("span", "noise"), [((45, 100), 1), ((10, 70), 9)])
@pytest.mark.slow
def test_a_pure_offset_is_closed_whole_and_is_no_gain(project, span, noise):
    tables = {"a": corpus("a", 1, span=(10, 70), noise=1), "b": corpus("b", 2, 1, 8, span, noise)}
    verdicts, rows = calibrated(project, tables)
    residue = (rows["mos_calibrated"] - 55 * (rows["vmaf"] / 100) ** 1.5).groupby(rows["corpus"])
    assert np.ptp(residue.mean()) < 1.5
    assert list(verdicts["slope"]) == pytest.approx([1, 1], abs=0.1)


def test_vmaf_taken_at_two_sizes_is_neither_calibrated_nor_judged_as_one(project):
    def write(path, picture, crf):
        path.parent.mkdir(exist_ok=True)
        with av.open(path, "w") as file:
            height, width = picture.shape
            stream = file.add_stream("libx264", 25, {"crf": crf}, width=width, height=height)
            for _ in range(2):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
            file.mux(stream.encode())

    corpora = {}
    for seed, (name, scale) in enumerate([("small", 5), ("large", 10)]):
        blocks = np.random.default_rng(seed).integers(40, 200, (16, 20), np.uint8)
        picture = np.kron(blocks, np.ones((scale, scale), np.uint8))
        write(project.data / f"sources/{name}.mkv", picture, "1")
        write(project.data / f"encodes/{name}_30.mp4", picture, "30")
        labels = project.write(f"{name}.csv", f"clip,content,mos\n{name}_30,{name},60\n")
        videos = {"clips": "encodes", "references": "sources"}
        corpora[name] = {"path": labels, "scale": PERCENT, **videos}
    evaluations = {"e": {"predictors": ["vmaf"]}}
    project.manifest(corpora=corpora, calibration={"via": "vmaf"})
    with pytest.raises(Refusal, match=r"cannot be pooled, .* size .* \(100x80 and 200x160\)"):
        project.build("calibration")
    with pytest.raises(Refusal, match=r"cannot be pooled, because the size"):
        project.manifest(corpora=corpora, evaluations=evaluations).build("evaluation_e")


def test_the_order_of_rows_changes_no_verdict(project):
    tables = {"a": corpus("a", 1), "off": corpus("b", 2, offset=10)}
    before, _ = calibrated(project, tables)
    shuffled = {name: table.sample(frac=1, random_state=0) for name, table in tables.items()}
    pd.testing.assert_frame_equal(calibrated(project, shuffled)[0], before, rtol=1e-6)
