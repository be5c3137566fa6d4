"""All that a fitted model consists of, apart from the estimator that holds it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.losses.links import Link
from gpuboost.model.forest import Forest


@dataclass(frozen=True, eq=False, kw_only=True)
class Contents:
    algorithm: str
    """Either "gradient" or "adaboost"."""
    task: str
    """One of "regression", "classification" and "ranking"."""
    forest: Forest
    schema: Schema
    link: Link
    offset: int | str | None
    """The position of the offset column, or "argument" if predictions need one passed."""
    classes: np.ndarray | None
    votes: np.ndarray | None
    """AdaBoost's, by round."""
    errors: np.ndarray | None
    parameters: dict[str, Any]
    """As the user gave them."""
    resolved: dict[str, Any]
    """As the fit used them."""
    history: dict[str, dict[str, list[float]]]
    best_score: float | None
    trained_on: str
