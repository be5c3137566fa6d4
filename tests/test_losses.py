import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.backend.whole_arrays import on_host
from gpuboost.losses import classification, regression, tweedie
from samples import mixed_table, targets

X, SIGNAL = mixed_table(1500)
RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(np.exp(SIGNAL / 2)).astype(float)


@pytest.mark.parametrize(
    ("loss", "constants", "factor", "has_curvature"),
    [
        (regression.SquaredError, (), 2, True),
        (regression.AbsoluteError, (), 1, False),
        (regression.Quantile, (0.2,), 1, False),
        (regression.Huber, (0.7,), 1, False),
        (tweedie.Poisson, (1.0,), 2, True),
        (tweedie.Gamma, (2.0,), 2, True),
        (tweedie.Tweedie, (1.3,), 2, True),
        (classification.BinaryLogLoss, (), 1, True),
        (classification.Exponential, (), 1, True),
    ],
)
def test_derivatives_against_finite_differences(loss, constants, factor, has_curvature):
    """Reported deviances and the squared error are `factor` times the loss that is trained on."""
    rng, step = np.random.default_rng(1), 1e-6
    is_class = loss.__module__ == classification.__name__
    y, score = rng.integers(0, 2, 200) if is_class else rng.gamma(2, 1, 200), rng.normal(size=200)
    gradient, hessian = on_host.run(loss.derivatives, y, score, *constants)
    up, down = (on_host.run(loss.value, y, score + s, *constants) for s in (step, -step))
    assert_allclose(gradient * factor, (up - down) / (2 * step), atol=1e-6)
    up, down = (on_host.run(loss.derivatives, y, score + s, *constants)[0] for s in (step, -step))
    assert_allclose(hessian, (up - down) / (2 * step) if has_curvature else 1, atol=1e-6)


def test_the_rounded_slope_of_the_absolute_error_against_finite_differences():
    score, step = np.linspace(-3, 3, 61), 1e-6
    gradient, _ = on_host.run(regression.AbsoluteError.derivatives, np.zeros(61), score, 0.7)
    expected = (np.hypot(score + step, 0.7) - np.hypot(score - step, 0.7)) / (2 * step)
    assert_allclose(gradient, expected, atol=1e-6)


def test_multiclass_derivatives_against_finite_differences():
    rng, step = np.random.default_rng(1), 1e-4
    y, scores = rng.integers(0, 3, 200), rng.normal(size=(3, 200))

    def loss_at(shift):
        moved = scores + np.array([[0], [shift], [0]])
        return np.log(np.exp(moved).sum(axis=0)) - moved[y, np.arange(200)]

    operands = (y, 1, scores[1], 0.0, np.exp(scores).sum(axis=0))
    gradient, hessian = on_host.run(classification.MulticlassLogLoss.derivatives, *operands)
    assert_allclose(gradient, (loss_at(step) - loss_at(-step)) / (2 * step), atol=1e-6)
    assert_allclose(
        hessian / 2, (loss_at(step) - 2 * loss_at(0) + loss_at(-step)) / step**2, atol=1e-6
    )


@pytest.mark.parametrize("method", ["newton", "gradient"])
@pytest.mark.parametrize(
    ("parameters", "y", "weight"),
    [
        ({"loss": "poisson"}, COUNTS, 10 ** RNG.uniform(0, 8, 1500)),
        ({"loss": "gamma"}, RNG.gamma(2, 10 ** np.clip(SIGNAL, -2, 2)), None),
        ({"loss": "tweedie", "tweedie_power": 1}, COUNTS, None),
        ({"loss": "tweedie"}, COUNTS * RNG.gamma(2, 500, 1500), None),
        ({"loss": "tweedie", "tweedie_power": 2}, COUNTS + 0.01, None),
    ],
)
def test_deviance_is_finite_and_falls(parameters, y, weight, method):
    model = GradientBoostingRegressor(**parameters, method=method, n_estimators=30)
    model.fit(X, y, weight, X_val=X, y_val=y, sample_weight_val=weight)
    [history] = model.evals_result_["validation"].values()
    assert (np.diff(history) < 0).all()
    power = model.params_["tweedie_power"] or {"poisson": 1, "gamma": 2}[model.loss]
    expected = metrics.mean_tweedie_deviance(y, model.predict(X), sample_weight=weight, power=power)
    assert_allclose(history[-1], expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["newton", "gradient"])
@pytest.mark.parametrize(
    "loss", ["absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
)
@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40])
def test_predictions_scale_with_the_target(loss, factor, method):
    y = np.exp(SIGNAL / 2)
    model = GradientBoostingRegressor(loss=loss, method=method, n_estimators=5, max_depth=2)
    assert_allclose(
        model.fit(X, y * factor).predict(X) / factor, model.fit(X, y).predict(X), rtol=1e-9
    )


def test_an_offset_is_part_of_the_score_and_the_intercept_allows_for_it():
    exposure = RNG.uniform(0.1, 3, 1500)
    y, offset = RNG.poisson(0.4 * exposure * np.exp(SIGNAL / 3)), np.log(exposure)
    model = GradientBoostingRegressor(loss="poisson", n_estimators=5).fit(X, y, offset=offset)
    assert_allclose(np.exp(model.forest_.baseline), y.sum() / exposure.sum())
    assert_allclose(
        model.predict(X, offset=offset + np.log(2)), 2 * model.predict(X, offset=offset)
    )
    expected = metrics.r2_score(y, model.predict(X, offset=offset))
    assert model.score(X, y, offset=offset) == expected
    with pytest.raises(ValueError, match="needs offset="):
        model.predict(X)

    frame = pd.DataFrame(X).rename(columns=str).assign(log_exposure=offset)
    by_column = GradientBoostingRegressor(
        loss="poisson", n_estimators=5, offset_column="log_exposure"
    )
    assert_array_equal(by_column.fit(frame, y).predict(frame), model.predict(X, offset=offset))
    with pytest.raises(ValueError, match="not fitted with that argument"):
        by_column.predict(frame, offset=offset)


@pytest.mark.parametrize(("task", "width"), [("binary", 1), ("multiclass", 3)])
def test_a_classifiers_intercept_allows_for_the_offset(task, width):
    y, offset = targets(SIGNAL)[task], RNG.normal(2, 1, (1500, width)) * np.arange(1, width + 1)
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=1e-12).fit(X, y, offset=offset)
    assert_allclose(
        model.predict_proba(X, offset=offset).mean(axis=0), np.bincount(y) / 1500, atol=1e-8
    )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_an_additive_offset_is_as_if_taken_from_the_target(loss):
    offset, model = (
        RNG.integers(0, 99, 1500) * 1.0,
        GradientBoostingRegressor(loss=loss, n_estimators=3),
    )
    y = np.round(SIGNAL * 2**20) / 2**20
    expected = model.fit(X, y).predict(X) + offset
    assert_allclose(model.fit(X, y + offset, offset=offset).predict(X, offset=offset), expected)


def test_quantiles_come_in_the_order_asked_for_and_never_cross():
    model = GradientBoostingRegressor(loss="quantile", quantile=[0.9, 0.1, 0.5]).fit(
        X[:40], SIGNAL[:40]
    )
    for predicted in (model.predict(X), list(model.staged_predict(X))[50]):
        high, low, middle = predicted.T
        assert (low <= middle).all()
        assert (middle <= high).all()
        assert (high - low).mean() > 0.1
    assert 0.5 < model.score(X[:40], SIGNAL[:40]) < 1


def test_quantiles_cover_their_share():
    table, y = mixed_table(30_000)
    model = GradientBoostingRegressor(
        loss="quantile", quantile=[0.1, 0.75], max_depth=3, n_estimators=150
    )
    model.fit(table[:20_000], y[:20_000], X_val=table[20_000:], y_val=y[20_000:])
    predicted = model.predict(table[20_000:])
    assert_allclose((y[20_000:, None] < predicted).mean(axis=0), [0.1, 0.75], atol=0.02)
    pinball = [
        metrics.mean_pinball_loss(y[20_000:], p, alpha=q)
        for p, q in zip(predicted.T, (0.1, 0.75), strict=True)
    ]
    assert_allclose(model.best_score_, np.mean(pinball))


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_a_target_of_mostly_zeros_is_learnt(loss):
    y = 100.0 * (X[:, 0] > 1.7)
    model = GradientBoostingRegressor(loss=loss, n_estimators=30, learning_rate=0.3)
    assert_allclose(model.fit(X, y).predict(X), y, atol=0.1)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson"])
def test_several_targets_are_fitted_as_each_alone(loss):
    y = np.c_[COUNTS, np.exp(SIGNAL)]
    model = GradientBoostingRegressor(loss=loss, n_estimators=4, reg_lambda=1, min_child_weight=1)
    alone = [model.fit(X, column).predict(X) for column in y.T]
    assert_array_equal(model.fit(X, pd.DataFrame(y)).predict(X), np.transpose(alone))


def test_class_weight_is_a_factor_on_the_weights():
    y, w = np.where(SIGNAL > 1, "rare", "usual"), RNG.random(1500)
    share = np.average(y == "rare", weights=w)
    factors = {"rare": 0.5 / share, "usual": 0.5 / (1 - share)}
    both = w * np.vectorize(factors.get)(y)
    plain = GradientBoostingClassifier(n_estimators=3, max_depth=2)
    plain.fit(X, y, both, X_val=X, y_val=y, sample_weight_val=both)
    for class_weight in (factors, "balanced"):
        model = GradientBoostingClassifier(n_estimators=3, max_depth=2, class_weight=class_weight)
        model.fit(X, y, w, X_val=X, y_val=y, sample_weight_val=w)
        assert_allclose(model.predict_proba(X), plain.predict_proba(X))
        assert_allclose(model.best_score_, plain.best_score_)


def test_class_weight_may_name_a_class_that_a_fold_lacks():
    model = GradientBoostingClassifier(n_estimators=1, class_weight={0: 1, 1: 3, 2: 5})
    assert_allclose(model.fit(X, np.arange(1500) % 2).forest_.baseline, np.log(3))


def own_poisson(xp, y, score):
    return xp.exp(score) - y, xp.exp(score)


def numpy_only(xp, y, score):
    return np.subtract(score, y), np.ones(len(y))


def test_an_own_loss_is_compiled_if_it_can_be():
    calls = []

    def counted(xp, y, score):
        calls.append(type(score))
        probability = 1 / (1 + xp.exp(-score))
        return probability - y, probability * (1 - probability)

    model = GradientBoostingClassifier(loss=counted, n_estimators=20, max_depth=2).fit(
        X, SIGNAL > 0
    )
    assert len(calls) < 10
    assert np.ndarray not in calls
    built_in = GradientBoostingClassifier(n_estimators=20, max_depth=2).fit(X, SIGNAL > 0)
    assert_allclose(model.predict_proba(X), built_in.predict_proba(X), atol=1e-9)


def test_an_own_loss_that_cannot_be_compiled_runs_on_whole_arrays():
    model = GradientBoostingRegressor(loss=numpy_only, n_estimators=5, max_depth=2).fit(X, SIGNAL)
    expected = GradientBoostingRegressor(n_estimators=5, max_depth=2).fit(X, SIGNAL).predict(X)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected, atol=1e-12)


def test_an_own_loss_starts_from_its_best_constant():
    model = GradientBoostingRegressor(loss=own_poisson, n_estimators=1).fit(X, COUNTS * 1e4)
    assert_allclose(model.forest_.baseline, np.log(COUNTS.mean() * 1e4), rtol=1e-12)


def test_an_edited_loss_never_runs_stale():
    shift = 0.0

    def loss(xp, y, score):
        return score - y - shift, 1.0

    model = GradientBoostingRegressor(loss=loss, n_estimators=2, max_depth=1)
    before, shift = model.fit(X, SIGNAL).predict(X), 5.0
    assert_allclose(model.fit(X, SIGNAL).predict(X), before + 5)


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (lambda xp, y, score: (score - y) ** 2, ValueError, "the gradient and the hessian"),
        (lambda xp, y, score: (score[:5], score[:5]), ValueError, "one value a row"),
        (lambda xp, y, score: (xp.log(y), 1.0), ValueError, "not finite at score 0"),
        (lambda xp, y, score: (score - y, 0.0), ValueError, "positive hessian"),
        (lambda y, score: (y, score), ValueError, "xp, y, score"),
    ],
)
def test_a_faulty_own_loss(loss, error, message):
    with pytest.raises(error, match=message):
        GradientBoostingRegressor(loss=loss, n_estimators=2).fit(X, SIGNAL)
