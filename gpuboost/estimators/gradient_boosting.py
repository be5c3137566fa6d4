"""The `fit` that the gradient boosting estimators share."""

import warnings
from abc import ABCMeta, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

from gpuboost.backend.operands import Array
from gpuboost.backend.selector import open_backend, requested_backend
from gpuboost.boosting.gradient import boost
from gpuboost.boosting.monitor import Monitor
from gpuboost.boosting.params import Params
from gpuboost.data.dataset import Arguments, Dataset, read_dataset
from gpuboost.estimators.fitted import ForestEstimator
from gpuboost.estimators.parameters import RULES, Rule, check_parameters, count_threads, resolve
from gpuboost.losses.base import Loss, identity, weighted_mean
from gpuboost.model.forest import Forest


class Task(NamedTuple):
    """What an estimator learns from the training target before any tree is grown."""

    loss: Loss
    attributes: dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoosting(ForestEstimator, metaclass=ABCMeta):
    """A dataclass, so that each parameter and its default stand once for all the estimators."""

    method: str = "newton"
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    max_depth: int | str = "auto"
    max_bins: int = 255
    min_child_weight: float | str = "auto"
    reg_lambda: float | str = "auto"
    reg_alpha: float = 0.0
    reg_gamma: float = 0.0
    early_stopping_rounds: int | str | None = "auto"
    random_state: Any = 0
    verbose: bool | int = False
    backend: str = "auto"
    n_jobs: int | None = None

    _loss_rule: ClassVar[Rule]

    @abstractmethod
    def _read_target(self, values: Any, n_rows: int, argument: str) -> Array: ...

    @abstractmethod
    def _task(self, target: Array) -> Task: ...

    def _encode_target(self, target: Array, task: Task, argument: str) -> Array:
        return target

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Fit the trees. If this raises, the estimator stays as it was.

        Parameters
        ----------
        X : array or frame of shape (rows, features)
            Numbers, with NaN or null for missing.
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
            A weight of 2 counts a row twice, and 0 drops it.
        X_val, y_val, sample_weight_val : optional
            Rows to score after each round, for `evals_result_` and early stopping.
        eval_set : list of (X, y) or (X, y, sample_weight), optional
            Several such sets, in place of `X_val`. The last one decides when to stop.
        """
        given = self.get_params(deep=False)
        check_parameters(given, {**RULES, "loss": self._loss_rule})
        backend_name = requested_backend(self.backend)

        names = Arguments("X", "y", "sample_weight")
        data, schema = read_dataset(Arguments(X, y, sample_weight), names, self._read_target)
        data = data.without_weightless_rows()
        task = self._task(data.target)
        data = data._replace(target=self._encode_target(data.target, task, "y"))
        validation: dict[str, Dataset] = {}
        sets = _validation_sets(Arguments(X_val, y_val, sample_weight_val), eval_set)
        for name, (arguments, names) in sets.items():
            rows, rows_schema = read_dataset(arguments, names, self._read_target)
            schema.check(rows_schema, names.X, type(self).__name__)
            rows = rows._replace(target=self._encode_target(rows.target, task, names.y))
            validation[name] = rows.without_weightless_rows()

        cell_visits = data.n_rows * schema.n_features * task.loss.n_outputs
        cell_visits *= resolve(given, 1.0, bool(validation)).n_estimators
        threads = count_threads(self.n_jobs)
        with open_backend(backend_name, data.table, threads, cell_visits) as backend:
            data = data.on(backend)
            validation = {name: rows.on(backend) for name, rows in validation.items()}
            weight = data.weight
            mean_weight = 1.0 if weight is None else weighted_mean(backend, None, identity, weight)
            params = resolve(given, mean_weight, bool(validation))
            monitor = Monitor(params.n_estimators, params.early_stopping_rounds, bool(self.verbose))
            forest = boost(backend, data, validation, task.loss, params, monitor)

        _warn_if_too_light(forest, params)
        self._keep_model(forest, schema, backend)
        self.__dict__.update(task.attributes)
        self._loss, self.params_ = task.loss, asdict(params)
        self.evals_result_, self.best_score_ = monitor.history, monitor.kept_score
        return self


def _validation_sets(single: Arguments, eval_set: Any) -> dict[str, tuple[Arguments, Arguments]]:
    """By the name that `evals_result_` gives it, each set and the names of its arguments."""
    if any(argument is not None for argument in single):
        if eval_set is not None:
            raise ValueError("pass either X_val and y_val, or eval_set, but not both")
        if single.X is None or single.y is None:
            raise ValueError("X_val and y_val must be passed together")
        return {"validation": (single, Arguments("X_val", "y_val", "sample_weight_val"))}
    if eval_set is None:
        return {}
    is_single = isinstance(eval_set, tuple) and eval_set and not isinstance(eval_set[0], tuple)
    sets = [eval_set] if is_single else eval_set
    if not isinstance(sets, list | tuple) or not all(
        isinstance(each, list | tuple) and len(each) in (2, 3) for each in sets
    ):
        raise ValueError("eval_set must be a list of (X, y) or (X, y, sample_weight)")
    return {
        "validation" if len(sets) == 1 else f"validation_{index}": (
            Arguments(*each),
            Arguments(*(f"{name} of eval_set[{index}]" for name in Arguments._fields)),
        )
        for index, each in enumerate(sets)
    }


def _warn_if_too_light(forest: Forest, params: Params) -> None:
    heaviest = forest.nodes.sum_hessians.max()
    if forest.tree_sizes.max() == 1 and 0 < heaviest < 2 * params.min_child_weight:
        warnings.warn(
            f"no tree could split: the rows' hessians add up to {heaviest:.3g}, and each child "
            f"needs min_child_weight={params.min_child_weight:g}. Lower it, or raise the weights",
            stacklevel=3,
        )
