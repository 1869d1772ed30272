import json

import onnx
import pytest

from mos_pipeline_tests.importance.graphs import NAMES, drops, frames, linear, study


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ({"dtype": "float64"}, {}),
        ({"flat": True}, {}),
        ({"batch": 1}, {}),
        ({"batch": 8}, {}),
        ({"batch": None}, {}),
        ({"split": dict.fromkeys(NAMES, 1)}, {"features": None}),
        ({"split": dict.fromkeys(NAMES, 1)}, {"features": NAMES[::-1]}),
        ({"split": dict.fromkeys("xyz", 1)}, {}),
        ({"split": {"x": 1, "Motion2": 1, "unused": 1}}, {"features": NAMES[::-1]}),
        ({"split": {"main": 1, "more": 2}}, {"features": ["adm2"], "inputs": {"more": NAMES[1:]}}),
        ({"weights": [3, 1, 0, 5, 5], "split": {"main": 3, "codec": 2}}, {"inputs": {"codec": 0}}),
        (
            {"weights": [3, 1, 0, 5], "split": {"main": 2, "codec": 2}},
            {"features": NAMES[:2], "inputs": {"codec": ["unused", 1]}},
        ),
    ],
)
def test_every_shape_of_one_model_gives_one_table(project, shape, settings):
    expected = drops(study(project))
    assert drops(study(project, linear(**shape), **settings)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        (linear(), {"features": None}, "features: ["),
        (linear(), {"features": NAMES[:2]}, "gives it 2 numbers"),
        (linear(), {"features": ["adm2", "motion2", "psnr"]}, "no column 'psnr'"),
        (linear(), {"output": "scor"}, "output: score"),
        (linear(), {"standardize": True}, "model.json"),
        (linear(), {"groups": {"g": ["adm"]}}, "Did you mean 'adm2'"),
        (linear(), {"sample": 29}, "at least 30"),
        (linear([1] * 5, split={"main": 3, "codec": 2}), {}, "inputs: {codec:"),
        (linear([0, 0, 0]), {}, "predicts a constant"),
        (linear([-3, -1, 0]), {}, "is -1.0"),
        (linear(then="Log"), {}, "NaN or infinity"),
        (linear(dtype="int64"), {}, "as integers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_does_not_fit_is_refused_with_the_cause(project, model, settings, cause):
    assert cause in study(project, model, **settings).refusal()


def test_a_file_that_is_no_model_is_refused(project):
    study(project).write("model.onnx", "location unknown")
    assert "model.onnx does not load" in project.refusal()


def test_a_model_that_expects_scaled_input_needs_standardize(project):
    expected = drops(study(project))
    table = frames()
    table[NAMES] = table[NAMES] * [2, 10, 1] + 5
    card = {"feature_order": NAMES, "feature_mean": [5, 5, 5], "feature_std": [2, 10, 1]}
    project.write("model.json", json.dumps(card))
    assert "standardize: true" in study(project, table=table, features=None).refusal()
    assert drops(study(project, table=table, standardize=True)) == pytest.approx(expected, abs=1e-5)
    assert "far from" not in project.warnings
    study(project, table=table.assign(unused=table["unused"] + 3), standardize=True).run()
    assert "far from the mean and std in model.json" in project.warnings


def test_weights_beside_the_model_are_loaded_and_watched(project):
    study(project)
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(linear(), project.data / "model.onnx", **external)
    before = drops(project)
    weights = (project.data / "w.bin").read_bytes()
    project.write("w.bin", weights[4:8] + weights[:4] + weights[8:])
    assert drops(project) != before
    (project.data / "w.bin").unlink()
    assert "w.bin is missing" in project.refusal()
