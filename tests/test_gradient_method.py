"""Friedman's gradient boosting against worked values and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble

from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.backend.arrays import to_host
from samples import TEXTBOOK_TARGET, few_valued_table, targets

X = np.array([[0.0], [1], [2], [3], [1], [2]])
PLAIN = {"method": "gradient", "max_depth": 3, "reg_lambda": 0, "min_child_weight": 0}
PLAIN |= {"subsample": 1, "colsample_bynode": 1}


def test_worked_regression(backend):
    model = GradientBoostingRegressor(**PLAIN, n_estimators=2, learning_rate=0.3)
    backend.fit(model, X, TEXTBOOK_TARGET[:, None])
    assert_allclose(model.forest_.baseline, [71.166667], atol=1e-6)
    expected = [
        [76.216667, 72.766667, 66.766667, 71.716667, 72.766667, 66.766667],
        [79.751667, 73.886667, 63.686667, 72.101667, 73.886667, 63.686667],
    ]
    assert_allclose(
        [to_host(p) for p in model.staged_predict(backend.array(X))], expected, atol=1e-6
    )


def test_worked_classification(backend):
    model = GradientBoostingClassifier(**PLAIN, n_estimators=2, learning_rate=0.1)
    backend.fit(model, X, np.array([1, 1, 0, 0, 1, 1]))
    assert_allclose(model.forest_.baseline, [np.log(2)])
    first_leaves = model.forest_.nodes.value[backend.call(model.apply, X)[:, 0]] / 0.1
    assert_allclose(first_leaves, [1.5, 1.5, -0.75, -3, 1.5, -0.75])
    expected = [
        [0.699128, 0.699128, 0.649797, 0.597040, 0.699128, 0.649797],
        [0.728333, 0.728333, 0.634674, 0.536183, 0.728333, 0.634674],
    ]
    stages = model.staged_predict_proba(backend.array(X))
    assert_allclose([to_host(p)[:, 1] for p in stages], expected, atol=1e-6)


def test_the_worked_price_of_a_tree():
    """Leaves 2, 0.1 and -1 cost 3γ + 2.505λ: the gains and the loss account for just that."""
    reg_lambda, reg_gamma, leaves = 2.0, 0.01, np.array([2, 0.1, -1])
    table, y = np.arange(3.0).repeat(10)[:, None], (leaves * (10 + reg_lambda) / 10).repeat(10)
    model = GradientBoostingRegressor(
        n_estimators=1, learning_rate=1, reg_lambda=reg_lambda, reg_gamma=reg_gamma
    )
    # Starting from 0 needs a mean of 0: one more row, whose leaf of its own is then left out.
    model.fit(np.r_[table, [[9]]], np.r_[y, -y.sum()])
    assert_allclose(model.predict(table[::10]), leaves, atol=1e-12)
    last_leaf = -y.sum() / (1 + reg_lambda)
    last_score = -0.5 * y.sum() ** 2 / (1 + reg_lambda) + reg_gamma
    assert_allclose(model.predict([[9]]), last_leaf)
    structure_score = reg_gamma - model.forest_.nodes.gain.sum() - last_score
    loss_change = 0.5 * np.sum((y - model.predict(table)) ** 2 - y**2)
    assert_allclose(structure_score - loss_change, 3 * reg_gamma + 2.505 * reg_lambda, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "task"),
    [
        ("squared_error", "regression"),
        ("absolute_error", "regression"),
        ("huber", "regression"),
        ("log_loss", "binary"),
        ("log_loss", "multiclass"),
        ("exponential", "binary"),
    ],
)
def test_agrees_with_scikit_learn(loss, task):
    table, signal = few_valued_table(3000)
    y, shared = targets(signal)[task], {"loss": loss, "n_estimators": 10, "learning_rate": 0.2}
    if task == "regression":
        ours, theirs = GradientBoostingRegressor, ensemble.GradientBoostingRegressor
    else:
        ours, theirs = GradientBoostingClassifier, ensemble.GradientBoostingClassifier
    method = "predict" if task == "regression" else "predict_proba"
    assert_allclose(
        getattr(ours(**PLAIN, **shared).fit(table, y), method)(table),
        getattr(theirs(**shared).fit(table, y), method)(table),
        atol=1e-9,
    )


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_log_link_leaves_minimise_the_loss(loss):
    y = np.exp(TEXTBOOK_TARGET / 4)
    model = GradientBoostingRegressor(**PLAIN, loss=loss, n_estimators=1, learning_rate=1).fit(X, y)
    means = [y[X[:, 0] == value].mean() for value in X[:, 0]]
    assert_allclose(model.predict(X), means, rtol=1e-9)
