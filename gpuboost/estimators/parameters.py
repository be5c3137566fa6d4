"""Checks an estimator's parameters, and resolves those left at "auto"."""

import os
from collections.abc import Callable
from math import inf
from numbers import Integral, Real
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.utils import check_random_state

from gpuboost.boosting.params import Params

MAX_THREADS = 1024


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        description = f"{self.description} or {other.description}"
        return Rule(description, lambda value: self.accepts(value) or other.accepts(value))


def one_of(*choices: str | None) -> Rule:
    description = " or ".join(map(repr, choices))
    return Rule(description, lambda value: isinstance(value, str | None) and value in choices)


def whole(low: int, high: float = inf) -> Rule:
    description = f"a whole number from {low}" + (f" to {high}" if high < inf else " up")
    return Rule(description, lambda value: _is(value, Integral) and low <= value <= high)


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


AUTO, NONE = one_of("auto"), one_of(None)
POSITIVE = Rule("a finite number above 0", lambda value: _is(value, Real) and 0 < value < inf)
NOT_NEGATIVE = Rule(
    "a finite number from 0 up", lambda value: _is(value, Real) and 0 <= value < inf
)
GENERATOR = Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))
N_JOBS = Rule(
    f"a whole number other than 0, up to {MAX_THREADS}",
    lambda value: _is(value, Integral) and value != 0 and value <= MAX_THREADS,
)

RULES = {
    "method": one_of("newton"),
    "n_estimators": AUTO | whole(1),
    "learning_rate": AUTO | POSITIVE,
    "max_depth": AUTO | whole(1),
    "max_bins": whole(2, 255),
    "min_child_weight": AUTO | NOT_NEGATIVE,
    "reg_lambda": AUTO | NOT_NEGATIVE,
    "reg_alpha": NOT_NEGATIVE,
    "reg_gamma": NOT_NEGATIVE,
    "early_stopping_rounds": AUTO | NONE | whole(1),
    "random_state": NONE | whole(0, 2**63 - 1) | GENERATOR,
    "verbose": Rule("a boolean", lambda value: isinstance(value, bool | np.bool)) | whole(0),
    "backend": Rule("the name of a back end", lambda value: isinstance(value, str)),
    "n_jobs": NONE | N_JOBS,
}


def check_parameters(given: dict[str, Any], rules: dict[str, Rule]) -> None:
    for name, value in given.items():
        if name in rules and not rules[name].accepts(value):
            raise ValueError(f"{name} must be {rules[name].description}; got {value!r}")


def resolve(given: dict[str, Any], mean_weight: float, has_validation: bool) -> Params:
    """The one place where "auto" becomes a value."""

    def chosen(name: str, automatic: Any) -> Any:
        value = automatic if isinstance(given[name], str) else given[name]
        return value.item() if isinstance(value, np.generic) else value

    # A number of rounds that the user sets is obeyed, unless they ask for early stopping too.
    finds_rounds = has_validation and given["n_estimators"] == "auto"
    patience = chosen("early_stopping_rounds", 50 if finds_rounds else None)
    if patience is not None and not has_validation:
        raise ValueError("early_stopping_rounds needs validation data: pass X_val and y_val to fit")
    # Penalties are in units of weight, so weights such as 1/n would otherwise forbid every split.
    row_weight = min(1.0, mean_weight)
    seed = given["random_state"]
    return Params(
        loss=given["loss"],
        method=given["method"],
        n_estimators=chosen("n_estimators", 100 if patience is None else 5000),
        learning_rate=float(chosen("learning_rate", 0.1)),
        max_depth=chosen("max_depth", 6),
        max_bins=int(given["max_bins"]),
        min_child_weight=float(chosen("min_child_weight", 0.1 * row_weight)),
        reg_lambda=float(chosen("reg_lambda", row_weight)),
        reg_alpha=float(given["reg_alpha"]),
        reg_gamma=float(given["reg_gamma"]),
        early_stopping_rounds=patience,
        random_state=int(seed if _is(seed, Integral) else check_random_state(seed).randint(2**31)),
    )


def count_threads(n_jobs: int | None) -> int:
    """None is every core that the process may use; -1 is too, -2 is all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = joblib.cpu_count()
    # joblib and Dask tell each of their workers its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) > 0:
        cores = min(cores, int(share))
    return max(1, cores + 1 + int(n_jobs or -1))
