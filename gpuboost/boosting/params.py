"""The settings of one fit, with nothing left at "auto"."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Params:
    loss: str
    method: str
    n_estimators: int
    learning_rate: float
    max_depth: int
    max_bins: int
    min_child_weight: float
    reg_lambda: float
    reg_alpha: float
    reg_gamma: float
    early_stopping_rounds: int | None
    random_state: int
