"""What a user does with an estimator."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpuboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from samples import mixed_table, targets

X, SIGNAL = mixed_table(600)
SMALL = {"n_estimators": 3, "max_depth": 3}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:no tree could split")
@pytest.mark.parametrize(
    "kind",
    [GradientBoostingRegressor, GradientBoostingClassifier, AdaBoostClassifier, AdaBoostRegressor],
)
def test_scikit_learn_estimator_checks(kind):
    results = check_estimator(kind(), on_fail=None)
    not_passed = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    not_passed.pop("check_array_api_input", None)  # runs only if SCIPY_ARRAY_API was set
    assert not_passed == {}
    assert len(results) > 40


def test_pipeline_search_clone_and_pickle():
    pipeline = make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=30))
    grid = {"gradientboostingclassifier__learning_rate": [1e-4, 0.1]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(X, SIGNAL > 0)
    assert list(search.best_params_.values()) == [0.1]
    expected = search.predict_proba(X)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), expected)
    assert_array_equal(clone(search.best_estimator_).fit(X, SIGNAL > 0).predict_proba(X), expected)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_stages_are_the_shorter_models(backend, task):
    y = targets(SIGNAL)[task]
    model = backend.fit(GradientBoostingClassifier(**SMALL), X, y)
    shorter = clone(model).set_params(n_estimators=2, backend="numpy").fit(X, y)
    for name in ("predict", "predict_proba", "decision_function"):
        stages = list(getattr(model, f"staged_{name}")(X))
        assert len(stages) == 3
        assert_array_equal(stages[1], getattr(shorter, name)(X))
        assert_array_equal(stages[2], getattr(model, name)(X))


def test_apply_names_the_leaves_whose_values_add_up_to_the_score():
    model = GradientBoostingClassifier(**SMALL).fit(X, targets(SIGNAL)["multiclass"])
    forest, leaves = model.forest_, model.apply(X)
    assert leaves.shape == (600, 3, 3)
    values = forest.nodes.value[leaves + forest.roots.reshape(3, 3)]
    assert_allclose(forest.baseline + values.sum(axis=1), model.decision_function(X))


def test_importances():
    model = GradientBoostingRegressor(n_estimators=20).fit(X[:, 3:], np.nan_to_num(X[:, 5]))
    assert model.feature_importances_[2] > 0.99
    assert_allclose(model.feature_importances_.sum(), 1)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_early_stopping_keeps_the_best_round(task):
    y, weight = targets(SIGNAL)[task], np.linspace(0, 2, 300)
    kind = GradientBoostingRegressor if task == "regression" else GradientBoostingClassifier
    model = kind(learning_rate=0.5, max_depth=3, early_stopping_rounds=5)
    model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:], sample_weight_val=weight)
    [history] = model.evals_result_["validation"].values()
    assert model.n_estimators_ == np.argmin(history) + 1 == len(history) - 5
    if task == "regression":
        expected = mean_squared_error(y[300:], model.predict(X[300:]), sample_weight=weight)
    else:
        expected = log_loss(y[300:], model.predict_proba(X[300:]), sample_weight=weight)
    assert_allclose(model.best_score_, expected, rtol=1e-12)
    plain = kind(learning_rate=0.5, max_depth=3, n_estimators=model.n_estimators_).fit(
        X[:300], y[:300]
    )
    assert model.forest_ == plain.forest_


def test_validation_data_stops_a_fit_only_if_the_rounds_were_left_open():
    arguments = {
        "X": X[:300],
        "y": SIGNAL[:300],
        "eval_set": [(X[:300], SIGNAL[:300]), (X[300:], SIGNAL[:300])],
    }
    assert GradientBoostingRegressor().fit(**arguments).n_estimators_ < 10
    model = GradientBoostingRegressor(n_estimators=80).fit(**arguments)
    assert model.n_estimators_ == len(model.evals_result_["validation_1"]["squared_error"]) == 80


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [1, 2], [-1, 1], [0.0, 1.0]])
@pytest.mark.parametrize(
    "wrap",
    [
        np.array,
        lambda y: np.array(y, np.array(y).dtype.newbyteorder()),
        list,
        pd.Series,
        pd.Categorical,
    ],
)
def test_the_spelling_of_labels_plays_no_part(labels, wrap):
    codes = (SIGNAL > 0).astype(int)
    y = wrap(np.array(labels)[codes].tolist())
    model = GradientBoostingClassifier(**SMALL).fit(X, y, X_val=X, y_val=y)
    reference = GradientBoostingClassifier(**SMALL).fit(X, codes, X_val=X, y_val=codes)
    assert model.evals_result_ == reference.evals_result_
    assert model.predict(X).tolist() == np.array(labels)[reference.predict(X)].tolist()


def test_the_progress_bar_shows_only_under_verbose(capsys):
    GradientBoostingRegressor(**SMALL).fit(X, SIGNAL)
    assert capsys.readouterr() == ("", "")
    GradientBoostingRegressor(**SMALL, verbose=True).fit(X, SIGNAL, X_val=X, y_val=SIGNAL)
    shown = capsys.readouterr().err
    assert "3/3" in shown
    assert "validation squared_error" in shown


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        read_only,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(object),
        lambda a: a.tolist(),
        lambda a: np.ma.array(np.nan_to_num(a, nan=99), mask=np.isnan(a)),
        pd.DataFrame,
        lambda a: pd.DataFrame(np.where(np.isnan(a), None, a)),
        lambda a: pd.DataFrame(a).convert_dtypes(),
        lambda a: pd.DataFrame(a).convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_the_form_of_the_table_plays_no_part(convert):
    table = np.round(X * 8) / 8
    reference = GradientBoostingRegressor(**SMALL).fit(table, SIGNAL)
    given = convert(table.copy())
    model = GradientBoostingRegressor(**SMALL).fit(given, read_only(SIGNAL))
    assert model.forest_ == reference.forest_
    assert_array_equal(model.predict(given), reference.predict(table))


def test_a_second_fit_is_a_fresh_one():
    model = GradientBoostingClassifier(**SMALL)
    model.fit(pd.DataFrame(X, columns=list("abcdef")), SIGNAL > 0, X_val=X, y_val=SIGNAL > 0)
    assert model.feature_names_in_.tolist() == list("abcdef")
    y = targets(SIGNAL)["multiclass"]
    fresh = GradientBoostingClassifier(**SMALL).fit(X[:, :3], y)
    assert vars(model.fit(X[:, :3], y)).keys() == vars(fresh).keys()
    assert (model.forest_, model.evals_result_) == (fresh.forest_, {})


def test_degenerate_data(backend):
    table = np.c_[X[:40, :2], np.full(40, np.nan)]
    constant = backend.fit(GradientBoostingRegressor(**SMALL), table, np.full(40, 0.1))
    assert_array_equal(backend.call(constant.predict, table), 0.1)
    assert_array_equal(constant.feature_importances_, 0)
    one_row = backend.fit(GradientBoostingRegressor(**SMALL), table[:1], np.array([7.0]))
    assert_array_equal(backend.call(one_row.predict, table), 7)
    one_class = backend.fit(GradientBoostingClassifier(**SMALL), table, np.full(40, 3))
    assert_array_equal(backend.call(one_class.predict_proba, table), np.ones((40, 1)))
    assert_array_equal(backend.call(one_class.predict, table), 3)
    rare = backend.fit(GradientBoostingClassifier(**SMALL), table, np.r_[np.arange(39) % 2, 2])
    assert_allclose(backend.call(rare.predict_proba, table).sum(axis=1), 1)
    assert backend.call(rare.predict_proba, table[:0]).shape == (0, 3)
    assert backend.call(rare.predict, table[:0]).shape == (0,)


def test_depth_60_on_1000_rows_needs_little_memory():
    table, y = mixed_table(1000, 100, missing=0)
    model = GradientBoostingRegressor(n_estimators=2, max_depth=60, reg_lambda=0, learning_rate=1)
    model.fit(table, y)
    tracemalloc.start()
    model.fit(table, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert_allclose(model.predict(table), y, atol=1e-4)
