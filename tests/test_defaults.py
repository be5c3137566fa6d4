"""What the settings left at "auto" come to."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.metrics import log_loss, r2_score

from gpuboost import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from gpuboost.estimators import defaults
from samples import mixed_table


def noise(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 8)), columns=list("abcdefgh"))
    for n_levels in (6, 200):
        X[f"of {n_levels}"] = rng.integers(0, n_levels, n_rows).astype(str)
    return X, rng.normal(size=n_rows)


@pytest.mark.parametrize("n_rows", [300, 20_000])
def test_pure_noise_gives_about_the_constant_model(n_rows):
    (X, y), (X_new, y_new) = noise(n_rows, 0), noise(5000, 1)
    predicted = GradientBoostingRegressor().fit(X, y).predict(X_new)
    assert np.mean((predicted - y_new) ** 2) < 1.03 * np.mean((y.mean() - y_new) ** 2)
    chances = GradientBoostingClassifier().fit(X, y > 0.5).predict_proba(X_new)
    constant = np.full(5000, np.mean(y > 0.5))
    assert log_loss(y_new > 0.5, chances) < 1.03 * log_loss(y_new > 0.5, constant)


def test_a_clean_interaction_gets_deeper_trees_and_goes_further_than_a_noisy_sum():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 5))
    clean = GradientBoostingRegressor().fit(X, np.prod(X[:, :4] > -0.5, axis=1)).params_
    noisy = GradientBoostingRegressor().fit(X, X[:, 0] + 2 * rng.normal(size=1000)).params_
    assert clean["max_depth"] > noisy["max_depth"]
    distances = [each["n_estimators"] * each["learning_rate"] for each in (clean, noisy)]
    assert distances[0] > 2 * distances[1]


def test_params_give_the_same_model_from_every_row():
    X, y = load_diabetes(return_X_y=True)
    model = GradientBoostingRegressor().fit(X, y)
    chosen = {name: value for name, value in model.params_.items() if value is not None}
    assert "auto" not in chosen.values()
    assert model.n_estimators_ == chosen["n_estimators"]
    assert GradientBoostingRegressor(**chosen).fit(X, y).forest_ == model.forest_
    assert GradientBoostingRegressor(subsample=1).fit(X, y).forest_.nodes.sum_hessians[0] == len(y)


@pytest.mark.parametrize(
    "given",
    [
        {"n_estimators": 37},
        {"learning_rate": 0.4},
        {"max_depth": 9},
        {"max_leaves": 5},
        {"subsample": 0.95, "colsample_bytree": 0.9, "colsample_bynode": 0.85},
        {"reg_lambda": 0.0, "min_child_weight": 7.0},
    ],
    ids=str,
)
def test_what_is_set_is_obeyed_and_the_rest_adapts(given):
    X, y = load_diabetes(return_X_y=True)
    model = GradientBoostingRegressor(**given).fit(X[:340], y[:340])
    assert model.params_ | given == model.params_
    assert model.score(X[340:], y[340:]) > 0.35


def test_a_lower_rate_gets_more_rounds_and_fewer_rounds_a_higher_rate():
    X, y = load_diabetes(return_X_y=True)
    slow, quick, falling = (
        GradientBoostingRegressor(learning_rate=rate, max_depth=2).fit(X, y).n_estimators_
        for rate in (0.01, 0.05, lambda index: 0.05 if index < 10 else 0.01)
    )
    assert slow == pytest.approx(5 * quick, abs=5)
    assert falling == pytest.approx(slow - 40, abs=1)
    few, many = (GradientBoostingRegressor(n_estimators=n).fit(X, y).params_ for n in (60, 600))
    assert few["learning_rate"] == pytest.approx(10 * many["learning_rate"])


def test_callbacks_see_only_the_final_fit():
    X, y = load_diabetes(return_X_y=True)
    rounds = []
    model = GradientBoostingRegressor(callbacks=[rounds.append]).fit(X, y)
    assert (len(rounds), model.evals_result_) == (model.n_estimators_, {})


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_one_wild_target_does_not_end_the_search(loss):
    X, y = mixed_table(3000, missing=0)
    wild = np.where(np.arange(1500) == 7, 1e4, y[:1500])
    predicted = GradientBoostingRegressor(loss=loss).fit(X[:1500], wild).predict(X[1500:])
    assert np.median(np.abs(predicted - y[1500:])) < 0.5 * np.median(np.abs(y))


def test_each_target_counts_whatever_its_units():
    X, y = mixed_table(2000, missing=0)
    both = np.c_[y, 1000 * np.random.default_rng(1).normal(size=2000)]
    predicted = GradientBoostingRegressor().fit(X[:1000], both[:1000]).predict(X[1000:])
    assert r2_score(y[1000:], predicted[:, 0]) > 0.7


def test_copies_of_rows_do_not_pass_for_a_signal():
    (X, y), (X_new, y_new) = noise(400, 0), noise(3000, 1)
    twice = np.random.default_rng(0).permutation(800) % 400
    model = GradientBoostingClassifier().fit(X.iloc[twice], y[twice] > 0)
    assert log_loss(y_new > 0, model.predict_proba(X_new)) < 0.71


def test_repeats_among_few_distinct_rows_are_a_signal():
    X = np.random.default_rng(0).integers(0, 2, (400, 3))
    y = X.sum(axis=1) % 2
    assert GradientBoostingClassifier().fit(X, y).score(X, y) == 1


def test_a_few_columns_that_matter_are_found_among_hundreds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 200)).round(1)
    y = 3 * X[:, 0] + 2 * X[:, 1] * (X[:, 2] > 0) + 0.3 * rng.normal(size=1000)
    assert GradientBoostingRegressor().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.9


def test_levels_of_equal_size_can_be_told_apart():
    rng, shop = np.random.default_rng(0), np.arange(6000) % 30
    X = pd.DataFrame({"shop": shop.astype(str), "x": rng.normal(size=6000)})
    y = rng.normal(size=30)[shop] * X["x"] + 0.5 * rng.normal(size=6000)
    assert GradientBoostingRegressor().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.55


def test_a_loss_of_your_own_gets_plain_rounds_unless_a_metric_is_named():
    X, y = noise(300, 0)
    model = GradientBoostingRegressor(loss=lambda xp, y, score: (score - y, 1.0))
    assert model.fit(X, y).n_estimators_ == defaults.PLAIN_ROUNDS
    assert model.set_params(eval_metric="rmse").fit(X, y).n_estimators_ < 30


def test_validation_rows_decide_the_rounds():
    X, y = load_diabetes(return_X_y=True)
    model = GradientBoostingRegressor().fit(X[:340], y[:340], X_val=X[340:], y_val=y[340:])
    assert model.n_estimators_ == 1 + np.argmin(model.evals_result_["validation"]["squared_error"])
    assert model.params_["n_estimators"] == model.n_estimators_


def test_a_class_of_one_row_does_not_mislead_the_search():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2100, 4))
    y = (X[:, 0] + rng.normal(size=2100) / 2 > 0).astype(int)
    y[0] = 2
    assert GradientBoostingClassifier().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.78
    assert GradientBoostingClassifier().fit(X[:100], y[:100] == 2).score(X[100:], y[100:] == 2) == 1


def test_the_search_holds_out_whole_queries():

    rng, qid = np.random.default_rng(0), np.arange(1200) % 40
    X = rng.normal(size=(1200, 4))
    grades = np.digitize(X[:, 0] + rng.normal(size=1200) / 2, [0, 1])
    model = GradientBoostingRanker().fit(X[qid < 30], grades[qid < 30], qid=qid[qid < 30])
    assert model.params_["n_estimators"] != defaults.PLAIN_ROUNDS
    assert model.score(X[qid >= 30], grades[qid >= 30], qid[qid >= 30]) > 0.8


def test_the_search_does_not_depend_on_units():
    X, y = load_diabetes(return_X_y=True)
    usual = GradientBoostingRegressor().fit(X, y, np.ones(len(y))).predict(X)
    scaled = GradientBoostingRegressor().fit(X * 2.0**40, y / 2.0**40, np.full(len(y), 2.0**-9))
    assert_allclose(scaled.predict(X * 2.0**40) * 2.0**40, usual)


def test_the_same_choice_on_every_back_end(backend, monkeypatch):
    monkeypatch.setattr(defaults, "_search_rates", lambda *_: [0.5, 0.6])
    monkeypatch.setattr(defaults, "_most_rounds", lambda _: 3)
    monkeypatch.setattr(defaults, "_folds", lambda _: defaults.Folds(5, 2))
    X, y = mixed_table(120)
    X = np.c_[X, np.arange(120) % 7]
    settings = {"categorical_features": [6], "max_bins": 16}
    model = backend.fit(GradientBoostingRegressor(**settings), X, y)
    reference = GradientBoostingRegressor(**settings, backend="numpy").fit(X, y)
    assert (model.params_, model.forest_) == (reference.params_, reference.forest_)
