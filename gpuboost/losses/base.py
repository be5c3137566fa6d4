"""What the boosting loop needs from a loss."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import copysign, fsum, inf, isfinite
from typing import Any

from gpuboost.backend.operands import Array, Formula, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.links import Identity, Link

BISECTIONS = 52


def newton_step(xp: Namespace, g: Array, h: Array, reg_lambda: Array, *constants: Array) -> Array:
    return -g / (h + reg_lambda)


class Loss:
    """Serves one fit. `scores` is a list with an array of rows for each of the `n_outputs`.

    A pointwise loss needs only a name and two formulas, which take `(xp, y, score, *constants)`.
    """

    name: str
    derivatives: Callable[..., tuple[Array, Array]]
    """The formula for a row's gradient and hessian."""
    value: Callable[..., Array]
    """The formula for a row's loss, as it is reported."""

    link: Link = Identity()
    max_step = inf
    """The most that a Newton step may move a score, before the learning rate."""
    hessian_is_one = False

    line_search: Callable[..., Array] | None = None
    """`(backend, leaf, n_nodes, operands, weight, midpoint)`, where sums can't give leaf values."""

    def __init__(self, n_outputs: int = 1) -> None:
        self.n_outputs = n_outputs

    def check_target(self, target: Array, argument: str) -> None:
        """Raise if a value is outside the loss's range."""

    def check_offset(self, offset: Array, argument: str) -> None:
        """Likewise."""

    def constants(self, output: int) -> tuple[Any, ...]:
        return ()

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        """For each output, what `derivatives` takes. Only that output's scores may be among it."""
        return [(data.target_of(k), score, *self.constants(k)) for k, score in enumerate(scores)]

    @staticmethod
    def best_step(xp: Namespace, g: Array, h: Array, reg_lambda: Array, *constants: Array) -> Array:
        """The gradient method's leaf value, from the leaf's sums: a Newton step, if none better."""
        return newton_step(xp, g, h, reg_lambda)

    def typical_hessian(self, backend: Backend, data: Dataset) -> float:
        """The unit of the automatic penalties, where hessians grow with the target."""
        return 1.0

    def mean(self, backend: Backend, data: Dataset, scores: list[Array]) -> float:
        """The loss, averaged over the outputs, and over the rows by weight."""
        return fsum(self.means(backend, data, scores)) / len(scores)

    def means(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[float]:
        """Likewise for each output."""
        operands = Loss.operands(self, backend, data, scores)
        return [weighted_mean(backend, data.weight, self.value, *each) for each in operands]

    def baseline(self, backend: Backend, data: Dataset) -> list[float]:
        """The constants with the least loss when added to the offsets."""
        return [self.best_constant(backend, data, output) for output in range(self.n_outputs)]

    def best_constant(self, backend: Backend, data: Dataset, output: int) -> float:
        """Unless a loss knows better, by bisection on the mean gradient."""
        mean_at = partial(self.mean_derivative, backend, data, output)
        return _find_root(mean_at, mean_at(0.0, order=1))

    def mean_derivative(
        self, backend: Backend, data: Dataset, output: int, constant: float, order: int = 0
    ) -> float:
        """The mean gradient, or hessian for order 1, where the score is offset plus `constant`."""
        operands = (
            data.target_of(output),
            data.offset_of(output),
            self.constants(output),
            constant,
        )
        return weighted_mean(
            backend, data.weight, _derivative_at(self.derivatives, order), *operands
        )


def shifted(score: Array, offset: Array | None) -> Array:
    return score if offset is None else score + offset


def _find_root(slope: Callable[[float], float], curvature: float) -> float:
    """Where a rising function is zero, or 0 if it nowhere is. `curvature` is its slope at 0."""
    at_zero = slope(0.0)
    if at_zero == 0 or not isfinite(at_zero):
        return 0.0
    near, far = 0.0, -at_zero / curvature if 0 < curvature < inf else -copysign(1.0, at_zero)

    def falls_short(point: float) -> bool:
        return slope(point) * copysign(1.0, at_zero) > 0  # NaN counts as too far

    for _ in range(64):
        if not falls_short(far):
            break
        near, far = far, 2 * far
    else:
        return 0.0
    for _ in range(1100):  # a Newton step on an exponential can overshoot by any factor
        if near or falls_short(far / 2):
            break
        far /= 2
    for _ in range(BISECTIONS):
        middle = (near + far) / 2
        near, far = (middle, far) if falls_short(middle) else (near, middle)
    return far


@lru_cache
def _derivative_at(derivatives: Formula, order: int) -> Formula:
    def term(xp: Namespace, y: Array, offset: Array | None, constants: Any, score: Array) -> Array:
        return derivatives(xp, y, shifted(score, offset), *constants)[order]

    return term
