"""The settings of one fit, with nothing left at "auto" and with columns by position."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Params:
    loss: str
    quantile: float | list[float] | None
    tweedie_power: float | None
    method: str
    n_estimators: int
    learning_rate: float | list[float]
    max_depth: int | None
    max_leaves: int | None
    max_bins: int
    min_child_weight: float
    min_samples_leaf: int
    reg_lambda: float
    reg_alpha: float
    reg_gamma: float
    subsample: float
    colsample_bytree: float
    colsample_bynode: float
    categorical_features: list[int]
    monotone_constraints: list[int] | None
    interaction_constraints: list[list[int]] | None
    offset_column: int | None
    early_stopping_rounds: int | None
    random_state: int

    def rate_of(self, round_index: int) -> float:
        rate = self.learning_rate
        return rate[round_index] if isinstance(rate, list) else rate

    def cut_to(self, n_rounds: int) -> "Params":
        rate = self.learning_rate
        rate = rate[:n_rounds] if isinstance(rate, list) else rate
        return replace(self, n_estimators=n_rounds, learning_rate=rate)


@dataclass(frozen=True)
class AdaBoostParams:
    n_estimators: int
    learning_rate: float
    max_depth: int | None
    max_bins: int
    resample: bool
    categorical_features: list[int]
    random_state: int
