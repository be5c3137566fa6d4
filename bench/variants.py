"""Each loss and control, as gpuboost, XGBoost and LightGBM spell it, and how it is scored."""

from collections.abc import Callable
from dataclasses import dataclass, field

import lightgbm
import numpy as np
import xgboost
from sklearn import metrics

import gpuboost
from libraries import BINS, usual_settings

QUANTILES = [0.1, 0.5, 0.9]


@dataclass
class Split:
    """`extra` and `extra_test` hold an offset or a sorted qid, by that name."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    extra: dict = field(default_factory=dict)
    extra_test: dict = field(default_factory=dict)


@dataclass
class Variant:
    """`target` names a kind of y. A library's settings are None if it lacks the feature."""

    target: str
    metric: Callable
    gpuboost: dict
    xgboost: dict | None
    lightgbm: dict | None


def same(target: str, metric: Callable, **settings) -> Variant:
    return Variant(target, metric, settings, settings, settings)


def by_loss(target: str, metric: Callable, ours: dict, *theirs: dict | str | None) -> Variant:
    named = ({"objective": each} if isinstance(each, str) else each for each in theirs)
    return Variant(target, metric, ours, *named)


def variants(data: Split, with_last_delta: bool = False) -> dict[str, Variant]:
    def on_test(function: Callable, **more) -> Callable:
        return lambda predicted: function(data.y_test, predicted, **more)

    def pinball(predicted: np.ndarray) -> float:
        pairs = zip(predicted.T, QUANTILES, strict=True)
        return np.mean([metrics.mean_pinball_loss(data.y_test, p, alpha=q) for p, q in pairs])

    def huber(residuals: np.ndarray) -> Variant:
        """Our δ follows the residuals. The others take a number, by which all are then scored."""
        delta = float(np.quantile(np.abs(residuals), 0.9))

        def loss(predicted: np.ndarray) -> float:
            distance = np.abs(predicted - data.y_test)
            within = np.minimum(distance, delta)
            return np.mean(within * (distance - within / 2))

        smooth = {"objective": "reg:pseudohubererror", "huber_slope": delta, "base_score": median}
        return Variant(
            "number", loss, {"loss": "huber"}, smooth, {"objective": "huber", "alpha": delta}
        )

    def ndcg_lost(predicted: np.ndarray) -> float:
        starts = np.flatnonzero(np.diff(data.extra_test["qid"])) + 1
        queries = zip(
            np.split(2.0**data.y_test - 1, starts), np.split(predicted, starts), strict=True
        )
        return 1 - np.mean(
            [metrics.ndcg_score([y], [p], k=10) for y, p in queries if len(y) > 1 and y.any()]
        )

    median = np.median(data.y)
    rmse, log_loss = on_test(metrics.root_mean_squared_error), on_test(metrics.log_loss)
    poisson = on_test(metrics.mean_poisson_deviance)
    n_features = data.X.shape[1]
    rising = [0, 0, 1, -1] + [0] * (n_features - 4)
    groups = [list(range(n_features // 2)), list(range(n_features // 2, n_features))]
    last = {}
    if with_last_delta:
        model = gpuboost.GradientBoostingRegressor(loss="huber", **usual_settings(100, 6, -1))
        model.fit(data.X, data.y)
        last["huber, at our last δ"] = huber(data.y - model.predict(data.X))
    return last | {
        "squared_error": same("number", rmse),
        "absolute_error": by_loss(
            "number",
            on_test(metrics.mean_absolute_error),
            {"loss": "absolute_error"},
            "reg:absoluteerror",
            "l1",
        ),
        "huber": huber(data.y - median),
        "quantile": by_loss(
            "number",
            on_test(metrics.mean_pinball_loss, alpha=0.9),
            {"loss": "quantile", "quantile": 0.9},
            {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
            {"objective": "quantile", "alpha": 0.9},
        ),
        "three quantiles": by_loss(
            "number",
            pinball,
            {"loss": "quantile", "quantile": QUANTILES},
            {"objective": "reg:quantileerror", "quantile_alpha": QUANTILES},
            None,
        ),
        "poisson": by_loss("count", poisson, {"loss": "poisson"}, "count:poisson", "poisson"),
        "poisson with an offset": by_loss(
            "exposed", poisson, {"loss": "poisson"}, "count:poisson", "poisson"
        ),
        "gamma": by_loss(
            "positive",
            on_test(metrics.mean_gamma_deviance),
            {"loss": "gamma"},
            "reg:gamma",
            "gamma",
        ),
        "tweedie": by_loss(
            "count",
            on_test(metrics.mean_tweedie_deviance, power=1.5),
            {"loss": "tweedie"},
            "reg:tweedie",
            "tweedie",
        ),
        "log_loss": same("binary", log_loss),
        "five classes": same("classes", log_loss),
        "exponential (theirs: log loss)": Variant(
            "binary", log_loss, {"loss": "exponential"}, {}, {}
        ),
        "own loss": Variant(
            "number",
            rmse,
            {"loss": own_loss},
            {"objective": own_objective},
            {"objective": own_objective},
        ),
        "two targets": Variant("pair", rmse, {}, {}, None),
        "lambdarank": by_loss("grades", ndcg_lost, {}, "rank:ndcg", "lambdarank"),
        "method gradient (theirs: newton)": Variant(
            "binary", log_loss, {"method": "gradient"}, {}, {}
        ),
        "class_weight": Variant(
            "binary",
            log_loss,
            {"class_weight": {1: 3}},
            {"scale_pos_weight": 3},
            {"scale_pos_weight": 3},
        ),
        **{
            f"max_leaves {n}": Variant(
                "binary",
                log_loss,
                {"max_leaves": n, "max_depth": None},
                {"max_leaves": n, "max_depth": 0, "grow_policy": "lossguide"},
                {"num_leaves": n, "max_depth": -1},
            )
            for n in (31, 255)
        },
        "min_samples_leaf 20": Variant(
            "binary", log_loss, {"min_samples_leaf": 20}, None, {"min_child_samples": 20}
        ),
        "subsample 0.5": Variant(
            "binary",
            log_loss,
            {"subsample": 0.5},
            {"subsample": 0.5},
            {"subsample": 0.5, "subsample_freq": 1},
        ),
        "colsample_bytree 0.5": same("binary", log_loss, colsample_bytree=0.5),
        "colsample_bynode 0.5": same("binary", log_loss, colsample_bynode=0.5),
        "monotone_constraints": same("binary", log_loss, monotone_constraints=tuple(rising)),
        "interaction_constraints": Variant(
            "binary",
            log_loss,
            *({"interaction_constraints": g} for g in (groups, str(groups), groups)),
        ),
    }


def own_loss(xp, y, score):
    spread = xp.sqrt(1 + (score - y) ** 2 / 16)
    return (score - y) / spread, 1 / spread


def own_objective(y, score):
    return own_loss(np, y, score)


def fit(
    library: str, variant: Variant, data: Split, rounds: int, depth: int, threads: int
) -> Callable:
    """Returns a function that predicts the test rows."""
    kind = {"binary": "Classifier", "classes": "Classifier", "grades": "Ranker"}.get(
        variant.target, "Regressor"
    )
    settings, extra = usual_settings(rounds, depth, threads), dict(data.extra)
    offset, arguments = data.extra_test.get("offset"), {}
    if library == "gpuboost":
        estimator, settings = (
            getattr(gpuboost, f"GradientBoosting{kind}"),
            settings | {"backend": "numpy"},
        )
        arguments = {} if offset is None else {"offset": offset}
    elif library == "xgboost":
        estimator, settings = getattr(xgboost, f"XGB{kind}"), settings | {"max_bin": BINS}
        if offset is not None:  # an offset replaces their intercept, so it must include one
            extra, arguments = (
                {"base_margin": extra["offset"] + _intercept(data)},
                {"base_margin": offset + _intercept(data)},
            )
    else:
        estimator = getattr(lightgbm, f"LGBM{kind}")
        settings |= {"num_leaves": 2**depth, "min_child_samples": 1, "max_bin": BINS, "verbose": -1}
        if offset is not None:
            extra = {"init_score": extra["offset"] + _intercept(data)}
        elif "qid" in extra:
            extra = {"group": np.unique(extra["qid"], return_counts=True)[1]}
    model = estimator(**settings | getattr(variant, library)).fit(data.X, data.y, **extra)
    predict = model.predict_proba if kind == "Classifier" else model.predict
    factor = (
        np.exp(offset + _intercept(data)) if library == "lightgbm" and offset is not None else 1
    )
    return lambda: predict(data.X_test, **arguments) * factor


def _intercept(data: Split) -> float:
    return np.log(data.y.sum() / np.exp(data.extra["offset"]).sum())
