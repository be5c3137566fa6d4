"""Deviances with a log link: Tweedie's, from Poisson's at power 1 to the gamma's at power 2."""

from gpuboost.backend.operands import Array, Namespace, identity
from gpuboost.backend.protocol import Backend
from gpuboost.backend.whole_arrays import on_host
from gpuboost.data.dataset import Dataset
from gpuboost.data.vectors import require
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.base import Loss
from gpuboost.losses.links import Log

TINY = 1e-150
MAX_OFFSET = 100


class Tweedie(Loss):
    """With μ = exp(score), the gradient is the fitted term μ^(2-p) less the observed yμ^(1-p)."""

    link = Log()
    max_step = 1.5  # up to here, a Newton step on an exponential can't raise the loss

    def __init__(self, n_targets: int, power: float, name: str) -> None:
        super().__init__(n_targets)
        self._power, self.name = power, name

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array, power: Array) -> tuple[Array, Array]:
        observed, fitted = _terms(xp, y, score, power)
        return fitted - observed, (power - 1.0) * observed + (2.0 - power) * fitted

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array, power: Array) -> Array:
        observed, fitted = _terms(xp, y, score, power)
        saturated = xp.pow(y, 2.0 - power) / ((1.0 - power) * (2.0 - power))
        return 2.0 * (saturated - observed / (1.0 - power) + fitted / (2.0 - power))

    @staticmethod
    def best_step(xp: Namespace, g: Array, h: Array, reg_lambda: Array, *constants: Array) -> Array:
        """The logarithm of observed over fitted, which are linear in the sums."""
        [power] = constants
        observed, fitted = h - (2.0 - power) * g, h + (power - 1.0) * g
        return xp.log(xp.maximum(observed + reg_lambda, 0.0) / xp.maximum(fitted + reg_lambda, 0.0))

    def check_target(self, target: Array, argument: str) -> None:
        holds, rule = (target > 0, "positive") if self._power == 2 else (target >= 0, "0 or more")
        require(holds, target, argument, f"must be {rule} for the {self.name} loss")

    def check_offset(self, offset: Array, argument: str) -> None:
        rule = f"is a logarithm under the {self.name} loss, and must be within ±{MAX_OFFSET}"
        require((offset >= -MAX_OFFSET) & (offset <= MAX_OFFSET), offset, argument, rule)

    def constants(self, output: int) -> tuple[float]:
        return (self._power,)

    def best_constant(self, backend: Backend, data: Dataset, output: int) -> float:
        offset = data.offset_of(output)
        operands = (data.target_of(output), 0.0 if offset is None else offset, self._power)
        observed = weighted_mean(backend, data.weight, _observed, *operands)
        fitted = weighted_mean(backend, data.weight, _fitted, *operands)
        return float(on_host.run(lambda xp, ratio: xp.log(ratio), max(observed / fitted, TINY)))

    def typical_hessian(self, backend: Backend, data: Dataset) -> float:
        mean = min(weighted_mean(backend, data.weight, identity, y) for y in data.targets)
        return float(
            on_host.run(lambda xp, *given: xp.pow(*given), max(mean, TINY), 2 - self._power)
        )


class Poisson(Tweedie):
    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array, power: Array) -> tuple[Array, Array]:
        mean = xp.exp(score)
        return mean - y, mean

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array, power: Array) -> Array:
        return 2.0 * (xp.where(y > 0, y * (xp.log(y) - score), 0.0) - y + xp.exp(score))


class Gamma(Tweedie):
    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array, power: Array) -> tuple[Array, Array]:
        ratio = y * xp.exp(-score)
        return 1.0 - ratio, ratio

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array, power: Array) -> Array:
        return 2.0 * (score - xp.log(y) + y * xp.exp(-score) - 1.0)


def tweedie_loss(n_targets: int, power: float, name: str) -> Tweedie:
    return {1.0: Poisson, 2.0: Gamma}.get(power, Tweedie)(n_targets, power, name)


def _terms(xp: Namespace, y: Array, score: Array, power: Array) -> tuple[Array, Array]:
    return _observed(xp, y, score, power), _fitted(xp, y, score, power)


def _observed(xp: Namespace, y: Array, score: Array, power: Array) -> Array:
    return y * xp.exp((1.0 - power) * score)


def _fitted(xp: Namespace, y: Array, score: Array, power: Array) -> Array:
    return xp.exp((2.0 - power) * score)
