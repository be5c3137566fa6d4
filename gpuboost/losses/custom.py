"""A user's own loss: `function(xp, y, score)`, which returns the gradient and the hessian."""

import inspect
from typing import Any

import numpy as np

from gpuboost.backend.collective import collective_of
from gpuboost.backend.operands import Array, Formula, Namespace, identity
from gpuboost.backend.protocol import Backend
from gpuboost.backend.tracer import trace
from gpuboost.backend.whole_arrays import WholeArrays
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.base import Loss, shifted
from gpuboost.losses.links import Link


class CustomLoss(Loss):
    """Compiled into the loops if it can be traced, and otherwise run on whole arrays."""

    name = "custom"

    def __init__(self, function: Formula, n_outputs: int, link: Link, max_step: float) -> None:
        super().__init__(n_outputs)
        self.link, self.max_step = link, max_step
        try:
            inspect.signature(function).bind(None, None, None)
        except TypeError:
            raise ValueError("loss must take three arguments: (xp, y, score)") from None

        def formula(xp: Namespace, y: Array, score: Array) -> tuple[Array, Array]:
            results = function(xp, xp.astype(y, xp.float64), score)
            if not isinstance(results, tuple | list) or len(results) != 2:
                raise ValueError("loss must return two things: the gradient and the hessian")
            gradient, hessian = (xp.astype(result, xp.float64) for result in results)
            return gradient, xp.maximum(hessian, 0.0)  # a step must never point uphill

        self._formula = self.derivatives = formula
        try:
            trace(formula, np.zeros(1), np.zeros(1))
        except Exception:  # if the function is at fault, whole arrays will show how
            self.derivatives = identity

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        pairs = super().operands(backend, data, scores)
        if self.derivatives is self._formula:
            return pairs
        return [(self._on_whole_arrays(backend, *pair),) for pair in pairs]

    def best_constant(self, backend: Backend, data: Dataset, output: int) -> float:
        constant = super().best_constant(backend, data, output)
        means = [self.mean_derivative(backend, data, output, constant, order) for order in (0, 1)]
        if not np.isfinite(means).all():
            raise ValueError(
                f"loss gives a gradient or hessian that is not finite at score {constant}"
            )
        if means[1] == 0:
            raise ValueError("loss must give some row a positive hessian; if it has none, return 1")
        return constant

    def mean_derivative(
        self, backend: Backend, data: Dataset, output: int, constant: float, order: int = 0
    ) -> float:
        if self.derivatives is self._formula:
            return super().mean_derivative(backend, data, output, constant, order)
        y = data.target_of(output)
        score = backend.xp.full_like(y, constant, dtype=backend.xp.float64)
        values = self._on_whole_arrays(backend, y, shifted(score, data.offset_of(output)))[order]
        return weighted_mean(backend, data.weight, identity, values)

    def _on_whole_arrays(self, backend: Backend, y: Array, score: Array) -> tuple[Array, ...]:
        collective_of(backend).require_all_rows(
            "a loss that runs on whole arrays", "write it with `xp` alone, as a formula of one row"
        )
        xp = backend.xp
        # A copy, in case the function writes to it.
        results = WholeArrays(xp, backend.device).run(
            self._formula, y, xp.asarray(score, copy=True)
        )
        if any(result.shape not in ((), score.shape) for result in results):
            shapes = " and ".join(str(result.shape) for result in results)
            raise ValueError(f"loss must return one value a row, {score.shape}, not {shapes}")
        return tuple(xp.zeros_like(score) + result for result in results)
