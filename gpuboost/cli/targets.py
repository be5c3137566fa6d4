"""What a target column asks for, and how well a model predicts it."""

import re
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from gpuboost.cli.cells import Wanted, wanted_by
from gpuboost.cli.examples import Examples, read_examples
from gpuboost.cli.files import open_sheet
from gpuboost.cli.levels import Levels, respelled
from gpuboost.cli.scoring import frame_for
from gpuboost.data.schema import Kind, listed

MOST_NUMBERED_CLASSES = 10
FEWEST_IDS = 20
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index))$|[a-z](Id|ID)$")

Scores = dict[str, dict[str, float]]
"""By metric, the model's and the constant's."""


def infer_task(y: np.ndarray, name: str) -> tuple[str, str]:
    """The task, and the reason for it."""
    distinct, is_text = pd.unique(y), y.dtype.kind not in "biuf"
    n, is_whole = len(distinct), not is_text and bool((distinct % 1 == 0).all())
    if is_text:
        is_id = n == len(y) > 2 or (n >= FEWEST_IDS and 2 * n > len(y))
    else:
        is_count = is_whole and n > 2 and np.ptp(distinct) == n - 1
        is_id = is_whole and n == len(y) >= FEWEST_IDS and bool(is_count or ID_NAME.search(name))
    if is_id:
        raise ValueError(
            f"the target {name!r} looks like an id: it has {n:,} different values in {len(y):,} "
            "rows. Choose another --target, or insist with --task"
        )
    if n == 1:
        raise ValueError(f"the target {name!r} is always {distinct.tolist()[0]!r}")
    if is_text or n == 2:
        return "classification", f"has {n:,} labels"
    if is_whole and n <= MOST_NUMBERED_CLASSES and 2 * n <= len(y):
        return "classification", f"has only {n} whole numbers"
    return "regression", f"has {n:,} different numbers"


def refuse_doubtful_labels(y: np.ndarray, name: str, options: Namespace) -> None:
    labels = list(map(str, pd.unique(y)))
    if options.letter_case is None and (pair := respelled(labels)):
        raise ValueError(
            f"the target {name!r} has both {pair[0]!r} and {pair[1]!r}. Pass --letter-case ignore "
            "if they are one class, or --letter-case keep"
        )
    are_codes = all(re.fullmatch("[A-Z]{2}", label) for label in labels)
    if "NA" in labels and not are_codes and options.task is None:
        raise ValueError(
            f"the target {name!r} has the label 'NA'. Pass --missing NA if that means no value, "
            "or --task classification if it is a class"
        )


def as_labels(y: np.ndarray) -> np.ndarray:
    """1 and not 1.0. The estimators take no fractions for classes, so those become text."""
    if y.dtype.kind != "f":
        return y
    is_whole = (y % 1 == 0).all() and np.abs(y).max() < 2**63
    return y.astype(np.int64) if is_whole else y.astype(str).astype(object)


def output_labels(model: Any) -> list[Any]:
    if is_classifier(model):
        return [str(c).lower() if isinstance(c, bool) else c for c in model.classes_.tolist()]
    return list(getattr(model._link, "quantiles", range(model.forest_.n_outputs)))


def read_for(model: Any, name: str, target: str, options: Namespace) -> tuple[Examples, int]:
    """A table to score `model` on, and how many of its rows have no target."""
    features, wanted = wanted_by(model._schema), Wanted(target, Kind.NUMBER)
    if is_classifier(model) and model.classes_.dtype.kind not in "biuf":
        wanted = Wanted(target, Kind.TEXT, Levels(map(str, model.classes_)), takes_new_levels=False)
    with open_sheet(name, [each.name for each in [*features, wanted]], options) as sheet:
        examples, n_unknown, _ = read_examples(sheet, features, wanted, options)
    if is_classifier(model):
        why = f"is none of the model's classes, {listed(model.classes_.tolist())}"
        examples.refuse(_class_numbers(model, examples.y) < 0, examples.y, "target", why)
    return examples._replace(X=frame_for(model._schema, examples.X.columns)), n_unknown


def _class_numbers(model: Any, y: np.ndarray) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(model.classes_.tolist())}
    codes, labels = pd.factorize(y)
    return np.array([numbers.get(label, -1) for label in labels.tolist()])[codes]


def score(model: Any, held: Examples, known: Examples) -> Scores:
    """Beside the best constant for the `known` rows."""
    if is_classifier(model):
        return _score_classes(model, held, known)
    predicted, y = model.predict(held.X), held.y.astype(float)
    quantiles: Any = (
        np.ravel(model.params_["quantile"]) if model.params_.get("loss") == "quantile" else []
    )
    if not is_regressor(model) or (predicted.ndim > 1 and len(quantiles) < 2):
        raise ValueError("rankers and models of several targets are scored in Python, by `score`")

    def both(metric: Any, ours: np.ndarray, constant: Any) -> dict[str, float]:
        measure = partial(metric, y, sample_weight=held.weight)
        return {"model": measure(ours), "constant": measure(np.full(len(y), constant))}

    def quantile(q: float) -> Any:
        return np.quantile(known.y.astype(float), q, weights=known.weight, method="inverted_cdf")

    if len(quantiles):
        return {
            f"pinball_{q}": both(partial(metrics.mean_pinball_loss, alpha=q), ours, quantile(q))
            for q, ours in zip(quantiles, predicted.reshape(len(y), -1).T, strict=True)
        }
    mean = np.average(known.y, weights=known.weight)
    scores = {
        "rmse": both(metrics.root_mean_squared_error, predicted, mean),
        "mae": both(metrics.mean_absolute_error, predicted, quantile(0.5)),
    }
    if np.ptp(y) > 0:
        scores["r2"] = both(metrics.r2_score, predicted, mean)
    power = {"poisson": 1, "gamma": 2}.get(model.params_.get("loss"))
    if (power := power or model.params_.get("tweedie_power")) and mean > 0:
        deviance = partial(metrics.mean_tweedie_deviance, power=power)
        scores["deviance"] = both(deviance, predicted, mean)
    return scores


def _score_classes(model: Any, held: Examples, known: Examples) -> Scores:
    y, n_classes = _class_numbers(model, held.y), len(model.classes_)
    # One place further on, so that labels that only weightless rows have fall off the front.
    totals = np.bincount(_class_numbers(model, known.y) + 1, known.weight, n_classes + 1)[1:]
    held, y = held.take(y >= 0), y[y >= 0]
    scores: Scores = {}
    for who, chances in (
        ("model", model.predict_proba(held.X)),
        ("constant", np.tile(totals / totals.sum(), (len(y), 1))),
    ):
        weighted = {"sample_weight": held.weight}
        found = {
            "log_loss": metrics.log_loss(y, chances, labels=range(n_classes), **weighted),
            "accuracy": np.average(chances.argmax(axis=1) == y, weights=held.weight),
        }
        if n_classes == 2 and np.bincount(y, held.weight, 2).all():
            found["auc"] = metrics.roc_auc_score(y, chances[:, 1], **weighted)
        for name, value in found.items():
            scores.setdefault(name, {})[who] = float(value)
    return scores
