"""AdaBoost's two kinds of round: SAMME for classes, and AdaBoost.R2 for numbers."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuboost.backend.fixed_point import largest_of, narrow_scale
from gpuboost.backend.operands import Array, Formula, Max, Namespace, Table, identity
from gpuboost.backend.protocol import Backend, Bins
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.regression import SquaredError
from gpuboost.tree.constraints import Limits
from gpuboost.tree.derivatives import Derivatives, whole_weight
from gpuboost.tree.gini import accept_if_purer, children_purity
from gpuboost.tree.grower import Criterion, Grower, Grown, Sample
from gpuboost.tree.leaves import Leaves, leaves_by
from gpuboost.tree.split import Penalties, accept_split, children_score

MAX_CLASSES = 256
"""Each is a channel of the histograms."""


class Fitted(NamedTuple):
    grown: Grown
    leaves: Leaves
    """`value` is what the leaf predicts."""
    miss: Array
    """By row, from 0 for right to 1 for wrong."""


class Learner:
    """Fits a tree to weighted rows."""

    odds_of_chance: float
    """The odds of being wrong at which a tree is no better than chance."""
    baseline: list[float]

    def __init__(self, backend: Backend, data: Dataset, bins: Bins, max_depth: int | None) -> None:
        self._backend, self._data, self._bins = backend, data, bins
        self._grower = Grower(backend, bins, max_depth, None, Limits())
        self._sample = Sample(np.arange(bins.n_features, dtype=np.int32))

    def _grow(self, channels: Array, criterion: Criterion) -> tuple[Grown, Array]:
        grown = self._grower.grow(channels, criterion, self._sample)
        return grown, grown.find_leaves(self._backend, self._bins)


class ClassLearner(Learner):
    def __init__(
        self, backend: Backend, data: Dataset, bins: Bins, max_depth: int | None, n_classes: int
    ) -> None:
        super().__init__(backend, data, bins, max_depth)
        self._n_classes, self._channels = n_classes, None
        self.odds_of_chance = max(1, n_classes - 1)
        self.baseline = [0.0] * (1 if n_classes == 2 else n_classes)

    def fit(self, weight: Array) -> Fitted:
        """`weight` adds up to 1."""
        backend, y, n_classes = self._backend, self._data.target_of(0), self._n_classes
        scale = backend.apply(_scale, backend.apply(largest_of, weight))
        formula = _class_channels(n_classes)
        self._channels = backend.stack(formula, y, weight, scale, out=self._channels)
        grown, leaf = self._grow(self._channels, Criterion(children_purity, accept_if_purer, scale))
        groups = backend.apply(_leaf_and_class, leaf, y, n_classes)
        [sums] = backend.sum_by(groups, grown.n_nodes * n_classes, _wide_weight, weight)
        xp, sums = backend.xp, backend.xp.reshape(sums, (grown.n_nodes, n_classes))
        winner = xp.astype(xp.argmax(sums, axis=1), xp.float64)
        covers = xp.astype(xp.sum(sums, axis=1), xp.float64) * 2.0**-60
        leaves = Leaves(winner, xp.zeros_like(covers), covers)
        return Fitted(grown, leaves, backend.apply(_is_wrong, y, leaf, Table(winner)))

    def outputs(self, leaves: Leaves, vote: float) -> list[Leaves]:
        """A forest's leaves hold one number, so the tree stands once for each class's votes."""
        apply = self._backend.apply
        if self._n_classes == 2:
            return [leaves._replace(value=apply(_vote_for, leaves.value, 1.0, vote, -vote))]
        votes = (
            apply(_vote_for, leaves.value, float(k), vote, 0.0) for k in range(self._n_classes)
        )
        return [leaves._replace(value=value) for value in votes]


class NumberLearner(Learner):
    odds_of_chance = 1

    def __init__(self, backend: Backend, data: Dataset, bins: Bins, max_depth: int | None) -> None:
        super().__init__(backend, data, bins, max_depth)
        self._derivatives = Derivatives(backend, least_squares=False, counts_rows=False)
        self.baseline = [weighted_mean(backend, data.weight, identity, data.target_of(0))]

    def fit(self, weight: Array) -> Fitted:
        """Leaves hold their rows' mean, less the baseline."""
        backend, derivatives, y = self._backend, self._derivatives, self._data.target_of(0)
        derivatives.update(SquaredError.derivatives, (y, self.baseline[0]), weight)
        narrow, wide = derivatives.scales
        criterion = Criterion(children_score, accept_split, (Penalties(), narrow))
        grown, leaf = self._grow(derivatives.channels, criterion)
        sums = derivatives.wide_sums(leaf, grown.n_nodes)
        leaves = backend.apply(
            leaves_by(SquaredError.best_step), sums, wide, Penalties(), 1e300, 1.0, ()
        )
        predicted = backend.apply(_look_up, leaf, Table(leaves.value))
        return Fitted(grown, leaves, relative_misses(backend, y, self.baseline[0], predicted))

    def outputs(self, leaves: Leaves, vote: float) -> list[Leaves]:
        return [leaves]


def relative_misses(backend: Backend, y: Array, baseline: float, value: Array) -> Array:
    """Each row's error over the largest."""
    errors, largest, size = backend.apply(_error, y, baseline, value)
    return backend.apply(_relative, errors, largest, size)


def _error(xp: Namespace, y: Array, baseline: Array, value: Array) -> tuple[Array, Max, Max]:
    return xp.abs((y - baseline) - value), Max((y - baseline) - value), Max(y - baseline)


def _relative(xp: Namespace, error: Array, largest: Array, size: Array) -> Array:
    return xp.where(largest > size * 2.0**-44, error / largest, 0.0)  # less is only round-off


def _look_up(xp: Namespace, leaf: Array, values: Array) -> Array:
    return values[leaf]


def _scale(xp: Namespace, largest: Array) -> Array:
    return narrow_scale(xp, xp.ones_like(largest), largest)


@cache
def _class_channels(n_classes: int) -> Formula:
    def channels(xp: Namespace, y: Array, weight: Array, scale: Array) -> tuple[Array, ...]:
        narrow = whole_weight(xp, weight, scale, xp.int32)
        return tuple(xp.where(y == label, narrow, 0) for label in range(n_classes))

    return channels


def _leaf_and_class(xp: Namespace, leaf: Array, y: Array, n_classes: Array) -> Array:
    return xp.astype(leaf * n_classes + y, xp.int32)


def _wide_weight(xp: Namespace, weight: Array) -> tuple[Array]:
    return (xp.astype(xp.ceil(weight * 2.0**60), xp.int64),)


def _is_wrong(xp: Namespace, y: Array, leaf: Array, winner: Array) -> Array:
    return xp.astype(xp.astype(y, xp.float64) != winner[leaf], xp.float64)


def _vote_for(xp: Namespace, winner: Array, label: Array, vote: Array, otherwise: Array) -> Array:
    return xp.where(winner == label, vote, otherwise)
