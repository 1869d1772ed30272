"""Fitting a regressor, and its ONNX file."""

import numpy as np
import onnxruntime as ort
import pytest
from sklearn import model_selection
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

from mos_pipeline.base.onnx_graph import GraphWriter
from mos_pipeline.models.fitting import estimators, regressor
from mos_pipeline.models.fitting.regressor import Regressor, fit_folds, predict_folds, source_folds
from mos_pipeline_tests.dataset.labs import FEATURES, lab, labs


@pytest.fixture(autouse=True)
def one_thread():
    """As the step fits. On matrices this small, it is also far quicker."""
    with threadpool_limits(1):
        yield


def examples(count, seed=0):
    """Features on very different scales, one of them constant and one absent."""
    a, b = np.random.default_rng(seed).normal(size=(2, count))
    rows = np.column_stack([a * 1e-4, 1e6 + b * 1e5, np.ones(count), np.full(count, np.nan)])
    return rows.astype(np.float32), 50 + 10 * a + 8 * np.tanh(b), np.arange(count) // 5


def run(data, rows):
    return ort.InferenceSession(data).run(None, {"features": rows})[0].ravel()


@pytest.fixture(params=["kernel ridge", "kernel ridge on a sample", "network"])
def estimator(request, monkeypatch):
    """Bring each estimator within reach of a few hundred rows."""
    monkeypatch.setattr(estimators, "_MAX_ROUNDS", 8)
    if request.param == "network":
        monkeypatch.setattr(regressor, "_MAX_KERNEL_ROWS", 100)
    elif "sample" in request.param:
        monkeypatch.setattr(estimators, "_MAX_CENTRES", 60)
    return request.param


def test_the_file_takes_raw_features_with_gaps_and_gives_the_targets_units(estimator):
    rows, target, sources = examples(300)
    rows[:4, 0] = np.nan, np.inf, -np.inf, 1e30
    model = Regressor.fit(rows, target, sources)
    assert model.description["name"] in estimator
    data, (new, truth, _) = model.onnx, examples(200, seed=1)
    assert np.sqrt(np.mean((run(data, new) - truth) ** 2)) < 2
    odd = np.tile(new[0], (5, 1))
    odd[:, 0] = model.preprocessor.median[0], np.nan, np.inf, -np.inf, 3e38
    *filled, wild = run(data, odd)
    assert filled == pytest.approx([filled[0]] * 4, abs=1e-3)
    assert 0 < wild < 150


@pytest.mark.slow
def test_the_same_rows_give_the_same_bytes_on_any_number_of_threads(project, estimator):
    labs(project, {"lab": lab(sources=70)}, models={"m": {"features": FEATURES}})
    files = []
    for threads in (1, 4):
        with threadpool_limits(threads):
            published = project.run(force=True).published()
        files.append([published[f"models/m{end}"] for end in (".onnx", ".json", "_scores.csv")])
    assert files[0] == files[1]


def test_the_file_preprocesses_as_training_does():
    rows = np.random.default_rng(0).standard_cauchy((500, 1)).astype(np.float32)
    rows[:3, 0] = np.nan, np.inf, -np.inf
    for is_fidelity in ([True], [False]):
        fitted, node = regressor.Preprocessor.fit(rows, np.array(is_fidelity)), GraphWriter()
        written = run(node.finish("any", fitted.write(node), [None, 1], [None, 1]), rows)
        assert written == pytest.approx(fitted.transform(rows).ravel(), abs=1e-5)


def test_tuning_errors_equal_those_of_refitting_without_each_source():
    rng = np.random.default_rng(0)
    inputs, target, sources = rng.normal(size=(30, 2)), rng.normal(size=30), np.arange(30) // 6
    for error, gamma, alpha in list(estimators.held_out_errors(inputs, target, sources))[::11]:
        ridge = KernelRidge(alpha, kernel="rbf", gamma=gamma)
        by_source = model_selection.PredefinedSplit(sources)
        refitted = model_selection.cross_val_predict(ridge, inputs, target, cv=by_source)
        assert error == pytest.approx(np.mean((refitted - target) ** 2))


def scores_by_source(count=40):
    """Rows that tell their source, whose score tells nothing of any other source."""
    rng, sources = np.random.default_rng(0), np.arange(240) * count // 240
    rows, target = rng.normal(size=(count, 6)).astype("f"), rng.normal(size=count)
    return rows[sources], target[sources], sources


def test_folds_cannot_learn_a_score_that_only_its_own_source_reveals():
    rows, target, sources = scores_by_source()

    def held_out_plcc(groups):
        folds = source_folds(groups)
        made = predict_folds(fit_folds(rows, target, groups, folds), folds, rows)
        return np.corrcoef(made, target)[0, 1]

    assert held_out_plcc(sources) < 0.3 < 0.9 < held_out_plcc(np.arange(240))


def test_the_kernel_is_not_tuned_to_memorise_sources():
    rows, target, sources = scores_by_source()
    assert estimators.fit_kernel(rows, target, sources).description["alpha"] >= 1
    assert estimators.fit_kernel(rows, target, np.arange(240)).description["alpha"] <= 0.01


def test_the_network_stops_before_it_memorises_sources(monkeypatch):
    monkeypatch.setattr(estimators, "_MAX_ROUNDS", 12)
    monkeypatch.setattr(estimators, "_ROUND_ROWS", 2560)
    rows, target, sources = scores_by_source(80)
    by_source, by_row = (
        estimators.fit_network(rows, target, groups).description["rounds"]
        for groups in (sources, np.arange(240))
    )
    assert by_source < by_row == 12


@pytest.mark.parametrize(
    ("seed", "sources", "others"), [(0, 3, 0), (1, 6, 1), (2, 12, 2), (3, 80, 1), (4, 80, 30)]
)
def test_a_better_fidelity_value_never_lowers_the_files_score(seed, sources, others):
    """Even where the training scores fall with a feature, and far outside its range."""
    rng, names = np.random.default_rng(seed), ["vmaf", "psnr_y", "integer_adm2", "lpips"]
    names += [f"other{n}" for n in range(others)]
    rows = rng.normal(size=(240, len(names))).astype(np.float32)
    target = (
        50 + 15 * np.sin(2 * rows[:, 0]) + 8 * np.tanh(rows[:, 1:]) @ rng.normal(size=3 + others)
    )
    data = Regressor.fit(rows, target, np.arange(240) % sources, names).onnx
    starts = rng.normal(size=(30, len(names))) * rng.choice([1, 10], (30, 1))
    starts[rng.random(starts.shape) < 0.1] = np.nan
    steps, spans = np.r_[-np.inf, -1e30, np.linspace(-12, 12, 97), 1e30, np.inf], []
    for column, better in enumerate([1, 1, 1, -1]):
        probes = np.repeat(starts[:, None], len(steps), axis=1).astype(np.float32)
        probes[:, :, column] = better * steps
        scores = run(data, probes.reshape(-1, len(names))).reshape(len(starts), -1)
        assert np.diff(scores).min() > -1e-3  # float32 sums
        spans.append(np.ptp(scores, axis=1).max())
    assert max(spans) > 10


def test_a_feature_that_clearly_follows_the_scores_is_never_weighted_against_them():
    """Here least squares would subtract the second metric, to cancel the noise of the first."""
    rng = np.random.default_rng(0)
    quality, noise = rng.normal(size=(2, 240))
    rows = np.column_stack([quality + 0.5 * noise, -quality - noise]).astype(np.float32)
    data = Regressor.fit(rows, 50 + 15 * quality, np.arange(240) % 20, ["vmaf", "gmsd"]).onnx
    assert (run(data, rows - np.float32([0, 0.5])) - run(data, rows)).min() > -1e-3


def test_a_curve_bends_as_far_as_new_sources_bear_out():
    rng, sources, names = np.random.default_rng(0), np.arange(200) // 25, ["vmaf", "motion2"]
    rows = np.column_stack([rng.uniform(-2, 2, 200), rng.normal(size=8)[sources]]).astype("f")
    clean = 50 + 20 * np.tanh(3 * rows[:, 0]) + 5 * rows[:, 1]
    noisy = 50 + 10 * rows[:, 0] + rng.normal(0, 10, 8)[sources]
    fitted = [Regressor.fit(rows, target, sources, names) for target in (clean, noisy)]
    assert [each.description["name"] for each in fitted] == [
        "monotone network",
        "line and logistic",
    ]
    assert run(fitted[0].onnx, rows) == pytest.approx(clean, abs=1.5)


def test_the_features_that_have_no_effect_are_known():
    rng, names = np.random.default_rng(0), ["vmaf", "psnr", "motion2", "flat"]
    rows = (rng.normal(size=(100, 4)) * [1, 1, 1, 0]).astype(np.float32)
    model = Regressor.fit(rows, 50 + rows @ [10, -5, -5, 0], np.arange(100) % 8, names)
    moved = [run(model.onnx, rows + step) for step in np.eye(4, dtype=np.float32)]
    has_effect = (moved != run(model.onnx, rows)).any(axis=1)
    assert list(model.is_used) == list(has_effect) == [True, False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("sources", [8, 200])
def test_one_strong_feature_is_not_lost_among_thousands_of_weak_ones(sources):
    rng = np.random.default_rng(0)
    target = rng.normal(size=400)
    rows = (rng.normal(size=(400, 2000)) + np.outer(target, rng.normal(0, 0.03, 2000))).astype("f")
    rows[:, 7] = target + rng.normal(0, 0.4, 400)
    model = Regressor.fit(rows[:200], target[:200], np.arange(200) % sources)
    line = np.polyval(np.polyfit(rows[:200, 7], target[:200], 1), rows[200:, 7])
    assert np.std(run(model.onnx, rows[200:]) - target[200:]) < 1.1 * np.std(line - target[200:])


def with_noise(share, cost, target_name="mos"):
    """The file of a model in whose labels this share of clips is noisy, and loses `cost` points."""
    random = np.random.default_rng(0)
    other, is_noisy = random.normal(size=300), random.random(300) < share
    rows = np.column_stack([other, 2 * is_noisy + random.uniform(0, 0.1, 300)]).astype(np.float32)
    target, names = 60 + 8 * other - cost * is_noisy, ["other", "nr_noise"]
    return Regressor.fit(rows, target, np.arange(300), names, target_name).onnx


def at_noise(data, *levels):
    return run(data, np.array([[0, level] for level in levels], np.float32))


def test_damage_that_no_label_has_lowers_the_score_and_keeps_its_order_near_zero():
    data = with_noise(0, 0)
    clean, noisy, worse, worst = at_noise(data, 0.05, 2, 5, 6)
    assert (clean, noisy) == pytest.approx((60, 60 - 15 * 1.9), abs=2)
    assert 1 > worse > worst > 0
    assert at_noise(data, np.nan, np.inf, -np.inf) == pytest.approx([60] * 3, abs=0.5)


@pytest.mark.parametrize("share", [0.05, 0.3])
@pytest.mark.parametrize("cost", [-10, 0, 40])
def test_labels_overrule_the_penalty_for_damage(share, cost):
    assert at_noise(with_noise(share, cost), 0.05, 2.05) == pytest.approx([60, 60 - cost], abs=2)


def test_only_peoples_scores_get_a_penalty_for_damage():
    assert at_noise(with_noise(0, 0, "bitrate"), 0.05, 2) == pytest.approx([60, 60], abs=2)


@pytest.mark.parametrize("seed", range(3))
def test_with_few_sources_no_single_channel_of_the_backbone_decides_the_score(seed):
    """Among thousands, some channels follow the scores of six sources by chance."""
    rng, sources = np.random.default_rng(seed), np.arange(360) // 6
    names = ["nr_motion", *(f"nr_layer1_mean_{n:03}" for n in range(999))]
    rows = rng.normal(size=(60, 1000))[sources].astype("f")
    rows[:, 0] = rng.normal(size=360)
    target = 50 + 6 * rows[:, 0] + 10 * rng.normal(size=60)[sources]
    model = Regressor.fit(rows[:36], target[:36], sources[:36], names)
    assert np.std(run(model.onnx, rows[36:]) - target[36:]) < 0.9 * np.std(target[36:])


@pytest.mark.parametrize("freeze_cost", [0, 15])
def test_with_few_sources_size_and_motion_count_only_if_they_follow_the_scores(freeze_cost):
    """They differ from source to source, and would otherwise drown out the backbone."""
    rng, sources = np.random.default_rng(0), np.arange(360) // 6
    plain = [f"nr_{name}" for name in ("width", "height", "framerate", "motion", "frozen_share")]
    names = [*plain, *(f"nr_layer1_mean_{n:03}" for n in range(200))]
    quality = rng.normal(size=360)
    rows = np.outer(quality, rng.normal(size=205)) + rng.normal(size=(360, 205))
    rows[:, :4], rows[:, 4] = rng.normal(size=(60, 4))[sources], rng.normal(size=360)
    target, rows = 50 + 10 * quality - freeze_cost * rows[:, 4], rows.astype("f")
    model = Regressor.fit(rows[:48], target[:48], sources[:48], names)
    resized = rows[48:] + np.float32([1, 1, 1, 1, *[0] * 201])
    assert np.abs(run(model.onnx, resized) - run(model.onnx, rows[48:])).mean() < 0.3
    assert np.std(run(model.onnx, rows[48:]) - target[48:]) < 0.4 * np.std(target[48:])


@pytest.mark.parametrize(("sources", "sizes"), [(7, [1] * 7), (10, [2] * 5)])
def test_few_sources_are_left_out_one_at_a_time(sources, sizes):
    assert [len(unseen) for _, unseen in source_folds(np.arange(sources))] == sizes
