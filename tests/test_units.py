"""Results that must not depend on units, and data that strains integer sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from samples import mixed_table

X, Y = mixed_table(800)


def fit(X, y, weight=None, **parameters):
    return GradientBoostingRegressor(**{"n_estimators": 10} | parameters).fit(X, y, weight)


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40, 2.0**300, 2.0**-300])
def test_scaling(factor):
    expected = fit(X, Y).predict(X)
    assert_array_equal(fit(X, Y * factor).predict(X), expected * factor)
    assert_array_equal(fit(X * factor, Y).predict(X * factor), expected)


def test_shifting():
    assert_allclose(fit(X, Y + 1e9).predict(X) - 1e9, fit(X, Y).predict(X), atol=1e-5)


def test_weights_of_one_over_n_learn_or_say_why_not():
    weight = np.full(len(Y), 1 / len(Y))
    assert fit(X, Y, weight).score(X, Y) == pytest.approx(fit(X, Y).score(X, Y), abs=0.01)
    with pytest.warns(UserWarning, match="no tree could split.*min_child_weight=1"):
        fit(X, Y, weight, min_child_weight=1)


def test_rows_of_weight_zero_are_as_if_dropped(backend):
    table, y, weight = X.copy(), Y.copy(), np.ones(len(Y))
    table[:200] *= 1e6
    y[:200], weight[:200] = 1e30, 0
    model = backend.fit(GradientBoostingRegressor(n_estimators=2, max_depth=3), table, y, weight)
    assert model.forest_ == fit(X[200:], Y[200:], n_estimators=2, max_depth=3).forest_


def test_weight_two_is_as_if_the_row_stood_twice():
    weight = np.random.default_rng(0).integers(1, 3, len(Y))
    repeated = fit(X.repeat(weight, axis=0), Y.repeat(weight), max_depth=3)
    assert_allclose(fit(X, Y, weight, max_depth=3).predict(X), repeated.predict(X), atol=1e-12)


def test_one_huge_target_does_not_flatten_the_rest():
    table, _ = mixed_table(100_000, missing=0)
    y = np.sin(table).sum(axis=1)
    table, wild = np.c_[table, np.arange(len(y)) == 0], np.r_[1e6, y[1:]]
    model = fit(table, wild, n_estimators=20, learning_rate=0.3)
    usual = fit(table, y, n_estimators=20, learning_rate=0.3, max_depth=5)
    assert model.score(table[1:], y[1:]) > usual.score(table[1:], y[1:]) - 0.005 > 0.95


def test_rare_positives_without_l2_leave_leaves_bounded():
    table, signal = mixed_table(50_000)
    y = signal > np.quantile(signal, 0.999)
    model = GradientBoostingClassifier(reg_lambda=0, min_child_weight=0, n_estimators=60)
    model.fit(table, y)
    assert np.abs(model.forest_.nodes.value).max() <= 16 * model.params_["learning_rate"]
    assert np.median(model.predict_proba(table)[y, 1]) > 0.9


def test_weights_too_light_to_round_to_anything_give_finite_leaves():
    table, y = np.arange(4.0)[:, None], np.array([1.0, -1, 3e9, 3e9])
    model = fit(
        table,
        y,
        np.array([1, 1, 1e-20, 1e-20]),
        n_estimators=1,
        reg_lambda=0,
        min_child_weight=0,
        learning_rate=1,
    )
    assert_allclose(model.predict(table[:2]), [1, -1], atol=1e-6)
    assert 0 < model.predict(table[2:]).min() <= model.predict(table[2:]).max() <= 3e9


def test_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        fit(X, Y, learning_rate=1e6, n_estimators=100)
