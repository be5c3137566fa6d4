"""Second-order boosting against worked values, a brute-force search and XGBoost."""

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from samples import TEXTBOOK_TARGET, few_valued_table, targets

STUMP = {"n_estimators": 1, "max_depth": 1, "learning_rate": 1, "reg_lambda": 1}
GENDER = np.array([[1.0], [0], [0], [1], [1], [0]])


def test_worked_stump(backend):
    model = backend.fit(GradientBoostingRegressor(**STUMP), GENDER, TEXTBOOK_TARGET)
    assert_allclose(model.forest_.baseline, [427 / 6], rtol=1e-15)
    assert_allclose(model.forest_.nodes.value, [0, -6.125, 6.125], rtol=1e-14)
    assert_allclose(model.forest_.nodes.gain, [150.0625, 0, 0], rtol=1e-8)
    expected = 427 / 6 + np.where(GENDER[:, 0], 6.125, -6.125)
    assert_allclose(backend.call(model.predict, GENDER), expected, rtol=1e-14)


@pytest.mark.parametrize(("gamma", "gains"), [(150, [0.0625, 0, 0]), (151, [0])])
def test_gamma_is_the_price_of_a_leaf(backend, gamma, gains):
    model = GradientBoostingRegressor(**STUMP, reg_gamma=gamma)
    assert_allclose(
        backend.fit(model, GENDER, TEXTBOOK_TARGET).forest_.nodes.gain, gains, atol=1e-6
    )


def leaf_score(g, h, reg_lambda, reg_alpha):
    return max(abs(g.sum()) - reg_alpha, 0) ** 2 / (h.sum() + reg_lambda)


def best_gain(X, g, h, reg_lambda, reg_alpha, reg_gamma, min_child_weight):
    """Try every cut of every feature, with the missing values on each side."""
    gains = [0.0]
    for x in X.T:
        for threshold in np.unique(x[~np.isnan(x)]):
            for left in (x <= threshold, ~(x > threshold)):
                if left.all() or min(h[left].sum(), h[~left].sum()) < min_child_weight:
                    continue
                left_score, right_score, parent_score = (
                    leaf_score(g[rows], h[rows], reg_lambda, reg_alpha)
                    for rows in (left, ~left, ...)
                )
                gains.append((left_score + right_score - parent_score) / 2 - reg_gamma)
    return max(gains)


@pytest.mark.parametrize("seed", range(12))
def test_every_split_is_as_good_as_a_brute_force_search_finds(backend, seed):
    rng = np.random.default_rng(seed)
    n_rows = int(rng.integers(5, 90))
    X = rng.normal(size=(n_rows, 3)).round(rng.integers(0, 3))
    X[rng.random(X.shape) < rng.choice([0, 0.25])] = np.nan
    y, w = rng.normal(size=n_rows), rng.uniform(0.2, 3, n_rows)
    penalties = {
        "reg_lambda": rng.choice([0, 2.5]),
        "reg_alpha": rng.choice([0, 0.4]),
        "reg_gamma": rng.choice([0, 0.3]),
        "min_child_weight": rng.choice([0, 4]),
    }
    model = GradientBoostingRegressor(n_estimators=1, max_depth=3, learning_rate=1, **penalties)
    nodes = backend.fit(model, X, y, w).forest_.nodes
    g = w * (np.average(y, weights=w) - y)

    def check(node, rows, depth):
        assert_allclose(nodes.sum_hessians[node], w[rows].sum())
        expected = best_gain(X[rows], g[rows], w[rows], **penalties) if depth < 3 else 0
        assert_allclose(nodes.gain[node], expected, atol=1e-5)
        if child := nodes.left_child[node]:
            x = X[rows, nodes.feature[node]]
            left = np.where(np.isnan(x), nodes.missing_go_left[node], x <= nodes.threshold[node])
            check(child, rows[left], depth + 1)
            check(child + 1, rows[~left], depth + 1)
        else:
            total = g[rows].sum()
            pull = -np.sign(total) * max(abs(total) - penalties["reg_alpha"], 0)
            weight = pull / (w[rows].sum() + penalties["reg_lambda"])
            assert_allclose(nodes.value[node], weight, atol=1e-12)

    check(0, np.arange(n_rows), 0)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_agrees_with_xgboost_on_few_valued_features(backend, task):
    X, signal = few_valued_table(600)
    rng = np.random.default_rng(1)
    X[rng.random(X.shape) < 0.05] = np.nan
    y, w = targets(signal)[task], rng.uniform(0.5, 2, len(X))
    shared = {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 2}
    shared |= {"reg_lambda": 1.5, "reg_alpha": 0.2}
    if task == "regression":
        ours, theirs = GradientBoostingRegressor(**shared), xgboost.XGBRegressor(**shared)
        method = "predict"
    else:
        ours, theirs = GradientBoostingClassifier(**shared), xgboost.XGBClassifier(**shared)
        method = "predict_proba"
    backend.fit(ours, X, y, w)
    theirs.fit(X, y, sample_weight=w)
    assert_allclose(backend.call(getattr(ours, method), X), getattr(theirs, method)(X), atol=2e-5)


def test_equal_gains_go_to_the_lowest_feature_then_the_lowest_bin(backend):
    x = np.arange(4.0)
    model = backend.fit(GradientBoostingRegressor(**STUMP), np.c_[x, x], np.array([1.0, 0, 0, 1]))
    assert (model.forest_.nodes.feature[0], model.forest_.nodes.threshold[0]) == (0, 0.5)


def test_a_pure_node_is_not_split(backend):
    X = np.arange(200.0)[:, None]
    model = GradientBoostingRegressor(n_estimators=2, reg_lambda=0)
    backend.fit(model, X, np.where(X[:, 0] < 70, 0.1, 0.7))
    assert_array_equal(model.forest_.tree_sizes, [3, 3])
