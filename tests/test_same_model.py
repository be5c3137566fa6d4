"""The same model, bit for bit, on every back end and number of threads."""

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from conftest import on_strict_device
from gpuboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from gpuboost.backend.portable import PortableBackend
from samples import mixed_table, targets

TASKS = ["regression", "binary", "multiclass"]


def model_for(task, **parameters):
    kind = GradientBoostingRegressor if task == "regression" else GradientBoostingClassifier
    return kind(**parameters)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_on_every_back_end(backend, task, weighted):
    X, signal = mixed_table(500)
    y, w = targets(signal)[task], np.random.default_rng(0).random(400) if weighted else None
    parameters = {"n_estimators": 3, "max_depth": 4}
    arguments = {"X": X[:400], "y": y[:400], "sample_weight": w, "X_val": X[400:], "y_val": y[400:]}
    model = backend.fit(model_for(task, **parameters), **arguments)
    reference = model_for(task, **parameters, backend="numpy", n_jobs=1).fit(**arguments)
    assert model.backend_ == backend.name
    assert model.forest_ == reference.forest_
    assert model.evals_result_ == reference.evals_result_
    for method in ("predict", "apply") + ("predict_proba",) * (task != "regression"):
        assert_array_equal(backend.call(getattr(model, method), X), getattr(reference, method)(X))


def pseudo_huber(xp, y, score):
    spread = xp.sqrt(1.0 + (score - y) ** 2)
    return (score - y) / spread, 1.0 / spread


def not_traceable(xp, y, score):
    return score - y, xp.ones(score.shape, dtype=score.dtype, device=score.device)


ALL_CONTROLS = {
    "max_leaves": 7,
    "min_samples_leaf": 9,
    "subsample": 0.8,
    "colsample_bytree": 0.8,
    "colsample_bynode": 0.7,
    "monotone_constraints": {5: 1, 0: -1},
    "interaction_constraints": [[0, 1, 5], [2, 5]],
}
FEATURES = {
    "gradient binary": (GradientBoostingClassifier(method="gradient"), "binary"),
    "gradient multiclass": (GradientBoostingClassifier(method="gradient"), "multiclass"),
    "gradient poisson": (GradientBoostingRegressor(method="gradient", loss="poisson"), "positive"),
    "absolute": (GradientBoostingRegressor(loss="absolute_error", subsample=0.7), "regression"),
    "huber": (GradientBoostingRegressor(loss="huber", eval_metric=["mae", "huber"]), "regression"),
    "quantiles": (GradientBoostingRegressor(loss="quantile", quantile=[0.8, 0.3]), "regression"),
    "gamma": (GradientBoostingRegressor(loss="gamma", eval_metric=["rmse", "gamma"]), "positive"),
    "tweedie with an offset": (
        GradientBoostingRegressor(loss="tweedie", offset_column=6),
        "positive",
    ),
    "exponential": (
        GradientBoostingClassifier(loss="exponential", class_weight="balanced"),
        "binary",
    ),
    "curves": (
        GradientBoostingClassifier(eval_metric=["auc", "average_precision", "error_rate"]),
        "binary",
    ),
    "own loss": (GradientBoostingRegressor(loss=pseudo_huber), "regression"),
    "own loss on whole arrays": (GradientBoostingRegressor(loss=not_traceable), "regression"),
    "two targets": (GradientBoostingRegressor(), "two"),
    "controls": (GradientBoostingClassifier(**ALL_CONTROLS), "binary"),
    "ranker": (GradientBoostingRanker(eval_metric="ndcg@5"), "multiclass"),
    "adaboost": (AdaBoostClassifier(), "binary"),
    "samme by resampling": (AdaBoostClassifier(resample=True), "multiclass"),
    "adaboost.r2": (AdaBoostRegressor(), "regression"),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_on_every_back_end(backend, feature):
    model, task = FEATURES[feature]
    rng, (X, signal) = np.random.default_rng(0), mixed_table(300)
    y = (targets(signal) | {"positive": np.exp(signal / 2), "two": np.c_[signal, signal**2]})[task]
    X = np.c_[X, rng.random(300)]
    arguments = {"X": X, "y": y, "sample_weight": rng.uniform(0.5, 2, 300)}
    if "eval_metric" in model.get_params():
        arguments |= {"X_val": X[:100], "y_val": y[:100]}
    if isinstance(model, GradientBoostingRanker):
        arguments |= {"qid": np.arange(300) % 7, "qid_val": np.arange(100) // 20}
    fitted = backend.fit(clone(model).set_params(n_estimators=3, max_depth=3), **arguments)
    reference = clone(fitted).set_params(backend="numpy", n_jobs=1).fit(**arguments)
    assert len(reference.forest_.nodes.gain) > 15
    assert fitted.forest_ == reference.forest_
    assert getattr(fitted, "evals_result_", None) == getattr(reference, "evals_result_", None)
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    assert_array_equal(backend.call(getattr(fitted, method), X), getattr(reference, method)(X))


@pytest.mark.parametrize("feature", ["huber", "controls", "ranker", "samme by resampling"])
def test_each_new_loop_on_any_number_of_threads(feature):
    model, task = FEATURES[feature]
    X, signal = mixed_table(40_000)
    arguments = {"qid": np.arange(len(X)) // 70} if feature == "ranker" else {}
    model = clone(model).set_params(n_estimators=2, max_depth=4)
    if "eval_metric" in model.get_params():
        model.set_params(eval_metric="auto")
    forests = [
        model.set_params(backend=name, n_jobs=n_jobs)
        .fit(X, targets(signal)[task], **arguments)
        .forest_
        for name, n_jobs in [("portable", 1), ("numpy", 1), ("numpy", 2), ("numpy", 7)]
    ]
    assert all(forest == forests[0] for forest in forests)


@pytest.mark.parametrize("task", TASKS)
def test_on_a_table_with_several_blocks_and_a_binning_sample(task):
    X, signal = mixed_table(150_000, 4)
    X, y, w = X.astype(np.float32), targets(signal)[task], np.abs(signal) + 0.1
    parameters = {"n_estimators": 2, "max_depth": 5}
    reference = model_for(task, **parameters, backend="portable").fit(X, y, w)
    on_device = map(on_strict_device, (X, y, w))
    assert (
        model_for(task, **parameters, backend="portable").fit(*on_device).forest_
        == reference.forest_
    )
    expected = reference.predict(X)
    for n_jobs in (1, 2, 7):
        model = model_for(task, **parameters, backend="numpy", n_jobs=n_jobs).fit(X, y, w)
        assert model.forest_ == reference.forest_
        assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(("n_rows", "n_features", "max_depth"), [(6000, 70, 8), (20_000, 3, 16)])
def test_with_several_tiles_or_levels_in_batches(n_rows, n_features, max_depth):
    X, y = mixed_table(n_rows, n_features)
    parameters = {"n_estimators": 1, "max_depth": max_depth}
    reference = GradientBoostingRegressor(**parameters, backend="portable").fit(X, y)
    for n_jobs in (1, 2, 7):
        model = GradientBoostingRegressor(**parameters, backend="numpy", n_jobs=n_jobs).fit(X, y)
        assert model.forest_ == reference.forest_


def test_row_order_plays_no_part():
    X, y = mixed_table(5000)
    order = np.random.default_rng(0).permutation(len(y))
    first, second = (GradientBoostingRegressor(n_estimators=20) for _ in range(2))
    assert first.fit(X, y).forest_ == second.fit(X[order], y[order]).forest_


def test_results_come_back_where_the_input_was(backend):
    X, signal = mixed_table(100)
    model = backend.fit(GradientBoostingClassifier(n_estimators=2, max_depth=2), X, signal > 0)
    given = backend.array(X)
    for method in (model.predict, model.predict_proba, model.decision_function, model.apply):
        assert (type(method(given)), method(given).device) == (type(given), given.device)
        assert type(method(X)) is np.ndarray


def test_a_tree_of_usual_depth_reads_nothing_back(monkeypatch):
    X, y = (on_strict_device(array) for array in mixed_table(300, 3))
    reads, real_root, real_walk = [], PortableBackend.root, PortableBackend.walk
    array_type, inside = type(array_api_strict.asarray(0)), []
    for name in ("__int__", "__float__", "__bool__", "__index__", "__dlpack__"):
        real = getattr(array_type, name)
        monkeypatch.setattr(
            array_type, name, lambda *a, real=real, **k: reads.extend(inside) or real(*a, **k)
        )
    monkeypatch.setattr(PortableBackend, "root", lambda *a: inside.append(1) or real_root(*a))
    monkeypatch.setattr(
        PortableBackend, "walk", lambda *a, **k: inside.clear() or real_walk(*a, **k)
    )

    GradientBoostingRegressor(backend="portable", n_estimators=1, max_depth=10).fit(X, y)
    assert reads == []
    GradientBoostingRegressor(backend="portable", n_estimators=1, max_depth=12).fit(X, y)
    assert 1 <= len(reads) <= 3  # the count of live nodes, once a level from the tenth on
