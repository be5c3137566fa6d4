import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.backend.arrays import to_host
from samples import few_valued_table, targets

PATIENTS = np.array(
    [
        [1, 1, 205],
        [0, 1, 180],
        [1, 0, 210],
        [1, 1, 167],
        [0, 1, 156],
        [0, 1, 125],
        [1, 0, 168],
        [1, 1, 172],
    ],
    float,
)
DISEASE = np.array([1, 1, 1, 1, 0, 1, 0, 0])


def test_worked_update(backend):
    chest_pain = PATIENTS[:, :1]  # its stump gets 3 of the 8 rows wrong
    model = backend.fit(AdaBoostClassifier(n_estimators=1), chest_pain, DISEASE)
    assert_allclose(model.estimator_errors_, [0.375])
    assert_allclose(model.amount_of_say_, [0.25541281], atol=1e-8)
    [weights] = model.staged_sample_weights(backend.array(chest_pain), backend.array(DISEASE))
    assert_allclose(to_host(weights), np.where(DISEASE, 0.1, 1 / 6))


def test_worked_fit(backend):
    model = backend.fit(AdaBoostClassifier(n_estimators=3), PATIENTS, DISEASE)
    assert_allclose(model.estimator_errors_, [1 / 4, 1 / 4, 1 / 3])
    assert_allclose(model.estimator_weights_, [1.09861229, 1.09861229, 0.69314718], atol=1e-8)
    assert (model.forest_.nodes.feature[0], model.forest_.nodes.threshold[0]) == (2, 176)


@pytest.mark.parametrize(
    ("task", "depth", "rate"), [("binary", 1, 1), ("multiclass", 1, 1), ("multiclass", 3, 0.5)]
)
def test_agrees_with_scikit_learn(task, depth, rate):
    X, signal = few_valued_table(2000)
    y, w = targets(signal)[task], np.random.default_rng(0).uniform(0.5, 2, len(X))
    shared = {"n_estimators": 25, "learning_rate": rate}
    ours = AdaBoostClassifier(max_depth=depth, **shared).fit(X, y, w)
    theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth), **shared).fit(
        X, y, w
    )
    for name in ("estimator_errors_", "estimator_weights_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    for name in ("predict", "predict_proba", "decision_function"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-9)
    assert_allclose(
        list(ours.staged_predict_proba(X)), list(theirs.staged_predict_proba(X)), atol=1e-9
    )
    assert ours.apply(X).shape == (2000, 25)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_the_row_weights_are_those_that_the_next_round_used(task):
    X, signal = few_valued_table(200)
    y, w = targets(signal)[task].astype(int), np.arange(200) % 3
    model = AdaBoostClassifier(n_estimators=6).fit(X, y, w)
    weights = np.array(list(model.staged_sample_weights(X, y, w)))
    assert_allclose(weights.sum(axis=1), 1)
    assert not weights[:, ::3].any()
    for index in range(5):
        alone = AdaBoostClassifier(n_estimators=1).fit(X, y, weights[index])
        assert_allclose(alone.estimator_errors_[0], model.estimator_errors_[index + 1])


def test_a_perfect_tree_ends_the_fit_and_decides_alone(backend):
    X = np.arange(8.0)[:, None]
    model = backend.fit(AdaBoostClassifier(), X, X[:, 0] > 2)
    assert (model.estimator_errors_.tolist(), model.estimator_weights_.tolist()) == ([0], [1])
    assert_array_equal(backend.call(model.predict, X), X[:, 0] > 2)
    late = AdaBoostClassifier(resample=True, max_depth=2, backend="numpy", random_state=1)
    y = np.array([0, 0, 1, 1, 1, 0, 0, 0])
    late.fit(X, y)
    assert (late.n_estimators_ > 1, late.estimator_errors_[-1]) == (True, 0)
    assert_array_equal(late.predict(X), y)


@pytest.mark.parametrize("resample", [False, True])
def test_no_better_than_chance(backend, resample):
    X, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = backend.fit(AdaBoostClassifier(n_estimators=3, resample=resample), X, y)
    assert model.estimator_weights_.tolist() == [0]
    assert_array_equal(backend.call(model.predict_proba, X), 0.5)


@pytest.mark.parametrize("rate", [1, 1.9, 50])
def test_thousands_of_rounds_of_shrinking_weights(rate):
    X, _ = few_valued_table(300, 3)
    y = X.sum(axis=1) > 16
    model = AdaBoostClassifier(n_estimators=3000, learning_rate=rate).fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()
    assert model.n_estimators_ == 3000
    assert model.score(X, y) == 1 or rate > 2


def test_resampling_learns_as_well_and_follows_the_seed():
    X, signal = few_valued_table(4000)
    y = signal > 0
    first, second, weighted = (
        AdaBoostClassifier(max_depth=2, **more).fit(X[:2000], y[:2000])
        for more in ({"resample": True}, {"resample": True, "random_state": 1}, {})
    )
    assert first.forest_ != second.forest_
    assert first.score(X[2000:], y[2000:]) > weighted.score(X[2000:], y[2000:]) - 0.02


def test_the_regressor_matches_scikit_learn_in_test_loss():
    X, y = few_valued_table(6000)
    losses = [
        np.mean(
            [
                1 - kind(random_state=seed).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:])
                for seed in range(4)
            ]
        )
        for kind in (AdaBoostRegressor, ensemble.AdaBoostRegressor)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


def test_the_regressor_predicts_the_weighted_median_of_its_trees():
    X, y = few_valued_table(300)
    model = AdaBoostRegressor(n_estimators=9, resample=False).fit(X, y)
    forest = model.forest_
    values = forest.baseline + forest.nodes.value[model.apply(X) + forest.roots]
    misses = np.abs(values[:, 0] - y) / np.abs(values[:, 0] - y).max()
    error = misses.mean()
    assert_allclose(model.estimator_weights_[0], np.log((1 - error) / error))
    expected = (error / (1 - error)) ** (1 - misses)
    assert_allclose(next(model.staged_sample_weights(X, y)), expected / expected.sum())
    votes = np.broadcast_to(model.estimator_weights_, values.shape)
    assert_array_equal(
        model.predict(X), np.quantile(values, 0.5, 1, weights=votes, method="inverted_cdf")
    )
    stages = list(model.staged_predict(X))
    assert_array_equal(stages[0], values[:, 0])
    assert_array_equal(stages[-1], model.predict(X))
    assert model.predict(X[:0]).shape == (0,)
