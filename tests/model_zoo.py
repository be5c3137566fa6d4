"""A small fitted model of each kind, on a frame with each kind of column."""

from functools import cache

import numpy as np
import pandas as pd

from gpuboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)

N_ROWS = 240
WORDS = ["", "é", "東京", "a\0b", "a\0c", 'say "hi"\n', "nan", "$"]
IDS = [5, 3_000_000, 2**40, 2**53, 2**53 + 1, 2**63 - 1]
METHODS = ("predict", "predict_proba", "decision_function", "apply")


@cache
def frame_and_signal(seed=0):
    rng = np.random.default_rng(seed)
    x, (word, id_, day, edge) = rng.normal(size=N_ROWS), rng.integers(0, 24, (4, N_ROWS))
    columns = {
        "x": x,
        'wörd ["\n': pd.array(WORDS, object)[word % 8],
        "id": pd.array(IDS, "Int64")[id_ % 6],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        "edge": np.array([-np.inf, 0, np.inf])[edge % 3],
        "size": pd.Categorical(rng.choice(["S", "M", "L"], N_ROWS)),
    }
    frame = pd.DataFrame(
        {k: pd.Series(v).where(rng.random(N_ROWS) > 0.1) for k, v in columns.items()}
    )
    frame["whole"], frame["blank"] = rng.integers(0, 3, N_ROWS) / 4, np.nan
    signal = x / 2 + word % 8 % 3 + id_ % 2 + (day > 11) + (edge % 3 == 1) + frame["whole"]
    return frame, (signal + (frame["size"] == "M") + frame["x"].isna() - 3).to_numpy()


def own_loss(xp, y, score):
    return score - y, xp.ones_like(score)


def _kinds():
    """By name: the estimator's class, its parameters, y, and more arguments of fit."""
    X, y = frame_and_signal()
    regressor, classifier = GradientBoostingRegressor, GradientBoostingClassifier
    grades, count = np.digitize(y, [-0.5, 0.5]), np.round(np.exp(y / 2))
    words = np.array(["low", "mïd", "high"], object)[grades]
    offset = np.linspace(0, 1, N_ROWS)
    return {
        "regression": (regressor, {"early_stopping_rounds": 2}, y, {"X_val": X, "y_val": y}),
        "targets": (regressor, {}, np.c_[y, count], {"offset": np.c_[offset, -offset]}),
        "quantiles": (regressor, {"loss": "quantile", "quantile": [0.9, 0.1, 0.5]}, y, {}),
        "poisson": (regressor, {"loss": "poisson", "offset_column": "whole"}, count, {}),
        "own_loss": (regressor, {"loss": own_loss}, y, {}),
        "binary": (classifier, {"class_weight": {False: 1, True: 2}}, y > 0, {"offset": offset}),
        "exponential": (classifier, {"loss": "exponential"}, np.where(y > 0, 1, -1), {}),
        "multiclass": (classifier, {"max_leaves": 5}, words, {}),
        "ranking": (GradientBoostingRanker, {}, grades, {"qid": np.arange(N_ROWS) // 12}),
        "adaboost_binary": (AdaBoostClassifier, {}, (y > 0).astype(float), {}),
        "adaboost_multiclass": (AdaBoostClassifier, {}, words.astype(str), {}),
        "adaboost_regression": (AdaBoostRegressor, {}, y, {}),
    }


KINDS = _kinds()


def fit(kind, X=None, **changes):
    estimator, parameters, y, more = KINDS[kind]
    usual = {"n_estimators": 4, "learning_rate": 0.5, "max_depth": 3, "categorical_features": [2]}
    model = estimator(**usual | parameters | changes)
    X = frame_and_signal()[0] if X is None else X
    return model.fit(X, y, **(more | {"X_val": X} if "X_val" in more else more))


fitted = cache(fit)


def offset_for(kind, n_rows):
    """The keyword argument that this kind of model needs to predict, if any."""
    offset = KINDS[kind][3].get("offset")
    return {} if offset is None else {"offset": offset[np.arange(n_rows) % N_ROWS]}


def answers(model, X, **more):
    """By method, what the model returns."""
    return {
        name: getattr(model, name)(X, **({} if name == "apply" else more))
        for name in METHODS
        if hasattr(model, name)
    }


def explained(model, X, **more):
    return None if isinstance(model, AdaBoostRegressor) else model.shap_values(X, **more)


def first_answer(model, X, **more):
    return model.predict_row(X.iloc[0].tolist(), **{name: a[0] for name, a in more.items()})
