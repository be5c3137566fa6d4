"""LambdaMART and NDCG.

Rows of equal score count as being in each of their possible orders equally often. So neither the
gradients nor the metric depend on the order of the rows, which is often the order of relevance.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.arrays import place_of
from gpuboost.backend.collective import unshared
from gpuboost.backend.fixed_point import to_wide
from gpuboost.backend.operands import Array, Namespace, Sum, Table, identity
from gpuboost.backend.protocol import Backend
from gpuboost.backend.whole_arrays import on_host
from gpuboost.data.dataset import Dataset
from gpuboost.data.queries import MAX_QUERY_ROWS
from gpuboost.data.vectors import require
from gpuboost.losses.averages import means_by, weighted_mean
from gpuboost.losses.base import Loss

MAX_GRADE = 31
TOP_RANKS = 32
"""A pair of rows counts only if one of them is ranked this high."""
SCALE = 2.0**32
"""A pair's pull is at most 100, so even a whole query's fits int64 in these units."""


class _Standing(NamedTuple):
    """How many of a row's query are ranked above it, and level with it, itself included."""

    above: Array
    level: Array


class _Ranked(NamedTuple):
    score: Array
    strength: Array  # exp(score), relative to the query's best
    gain: Array  # as a share of the query's ideal DCG
    discount: Array
    tied_gap: Array  # the mean difference in discount from another row of equal score


class Ndcg:
    """NDCG over the first `cutoff` ranks, on one set of rows."""

    def __init__(self, backend: Backend, data: Dataset, cutoff: int) -> None:
        assert data.queries is not None
        self._backend, self.queries = backend, data.queries
        self.discounts = Table(tuple(map(backend.asarray, _running_discounts(cutoff))))
        gains = backend.apply(_gain, self.queries.row, Table(data.target_of(0)))
        ideal = self._dcg(gains, gains, 2.0**20)
        self.gains = backend.apply(_share, gains, self.queries.query, Table(ideal))
        self._has_gain = ideal > 0
        self._weights = None
        if data.weight is not None:
            weights = backend.xp.take(data.weight, self.queries.row)
            self._weights = means_by(
                backend, self.queries.query, self.queries.n_queries, weights, None, are_own=True
            )

    def mean(self, score: Array) -> float:
        """A query with no relevant row scores 1."""
        backend, xp = self._backend, self._backend.xp
        by_query = self._dcg(
            self.gains, backend.apply(_key, self.queries.row, Table(score)), 2.0**56
        )
        return weighted_mean(
            backend, self._weights, identity, xp.where(self._has_gain, by_query, 1.0)
        )

    def _dcg(self, gains: Array, keys: Array, scale: float) -> Array:
        backend, queries = unshared(self._backend), self.queries
        standing = backend.reduce_ranges(queries.start, queries.stop, _stand, keys, Table(keys))
        operands = (gains, standing, self.discounts, scale)
        [sums] = backend.sum_by(queries.query, queries.n_queries, _discounted_gain, *operands)
        return backend.xp.astype(sums, backend.xp.float64) / scale


class LambdaRank(Loss):
    """Each misordered pair pulls on its rows by how much swapping them would change NDCG."""

    name = "lambdarank"
    max_step = 16.0
    _ndcg: Ndcg | None = None

    @staticmethod
    def derivatives(
        xp: Namespace, place: Array, slot: Array, pulls: Any, query: Array, damping: Array
    ) -> tuple[Array, Array]:
        gradient, hessian = (xp.astype(sums[slot[place]], xp.float64) for sums in pulls)
        return gradient * damping[query[place]], hessian * damping[query[place]]

    def check_target(self, target: Array, argument: str) -> None:
        holds = (
            (target >= 0) & (target <= MAX_GRADE) & (target == place_of(target)[0].round(target))
        )
        rule = f"must hold whole relevance grades from 0 to {MAX_GRADE} for the lambdarank loss"
        require(holds, target, argument, rule)

    def baseline(self, backend: Backend, data: Dataset) -> list[float]:
        return [0.0]

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        xp, ndcg = backend.xp, self._ndcg or Ndcg(backend, data, MAX_QUERY_ROWS)
        self._ndcg, queries, backend = ndcg, ndcg.queries, unshared(backend)
        place = xp.arange(data.n_rows, dtype=xp.int64, device=backend.device)
        start, stop, score = (
            queries.start,
            queries.stop,
            backend.apply(_key, queries.row, Table(scores[0])),
        )
        counts = backend.reduce_ranges(start, stop, _stand_apart, place, score, Table(score))

        # Within each query, slots are in order of rank, so that the top ranks are one range.
        slot = backend.apply(_slot, start, counts)
        [holder] = backend.sum_by(slot, data.n_rows, identity, (place,))
        by_place = Table((score, ndcg.gains, counts[0]))
        ranked, partners_stop = backend.apply(
            _rank, holder, start, stop, Table(holder), by_place, ndcg.discounts
        )
        *pulls, total = backend.reduce_ranges(start, partners_stop, _pull, ranked, Table(ranked))
        [totals] = backend.sum_by(queries.query, queries.n_queries, identity, (total,))
        tables = (slot, tuple(pulls), queries.query, backend.apply(_damping, totals))
        return [(queries.place, *map(Table, tables))]


@cache
def _running_discounts(cutoff: int) -> tuple[np.ndarray, np.ndarray]:
    """The sums, over the ranks before each, of the discount and of the rank times the discount."""
    ranks = np.arange(float(MAX_QUERY_ROWS))
    logs = on_host.log(ranks + 2)
    discounts = np.where(ranks < cutoff, logs[0] / logs, 0.0)
    return np.append(0.0, np.cumsum(discounts)), np.append(0.0, np.cumsum(ranks * discounts))


def _over_ties(standing: _Standing, running: Array) -> Array:
    return running[standing.above + standing.level] - running[standing.above]


def _key(xp: Namespace, row: Array, scores: Array) -> Array:
    """Never NaN, or the ranks of a fit that has diverged would point outside the query."""
    return xp.where(xp.isnan(scores[row]), 0.0, scores[row])


def _gain(xp: Namespace, row: Array, grades: Array) -> Array:
    return xp.power_of_two(xp.astype(grades[row], xp.int64)) - 1.0


def _share(xp: Namespace, gain: Array, query: Array, ideal: Array) -> Array:
    return xp.where(gain > 0, gain / ideal[query], 0.0)


def _count(xp: Namespace, holds: Array) -> Sum:
    return Sum(xp.astype(holds, xp.int64))


def _stand(xp: Namespace, other: Array, key: Array, keys: Array) -> _Standing:
    return _Standing(_count(xp, keys[other] > key), _count(xp, keys[other] == key))


def _stand_apart(xp: Namespace, other: Array, place: Array, key: Array, keys: Array) -> Any:
    return _stand(xp, other, key, keys), _count(xp, (keys[other] == key) & (other < place))


def _discounted_gain(
    xp: Namespace, gain: Array, standing: _Standing, discounts: Any, scale: Array
) -> tuple[Array]:
    discount = _over_ties(standing, discounts[0]) / xp.astype(standing.level, xp.float64)
    return (to_wide(xp, gain * discount, scale),)


def _slot(xp: Namespace, start: Array, counts: tuple[_Standing, Array]) -> Array:
    return xp.astype(start + counts[0].above + counts[1], xp.int32)


def _rank(
    xp: Namespace,
    place: Array,
    start: Array,
    stop: Array,
    holders: Array,
    by_place: Any,
    discounts: Any,
) -> tuple[_Ranked, Array]:
    """For one slot, its row's part in any pair, and the slot at which its partners end."""
    scores, gains, (aboves, levels) = by_place
    standing = _Standing(aboves[place], levels[place])
    above, level = (xp.astype(count, xp.float64) for count in standing)
    total, moment = (_over_ties(standing, running) for running in discounts)
    gaps = (level - 1.0 + 2.0 * above) * total - 2.0 * moment
    tied_gap = xp.where(level > 1, xp.abs(gaps) / (level * (level - 1.0) / 2.0), 0.0)
    strength = xp.exp(xp.maximum(scores[place] - scores[holders[start]], -300.0))
    ranked = _Ranked(scores[place], strength, gains[place], total / level, tied_gap)

    last_top = holders[xp.minimum(start + TOP_RANKS, stop) - 1]
    top_stop = start + aboves[last_top] + levels[last_top]
    return ranked, xp.where(standing.above < TOP_RANKS, stop, top_stop)


def _pull(xp: Namespace, slot: Array, row: _Ranked, others: _Ranked) -> tuple[Sum, ...]:
    """One partner's part in the row's gradient, hessian and total pull."""
    other = _Ranked(*(column[slot] for column in others))
    is_better, distance = row.gain > other.gain, xp.abs(row.score - other.score)
    gap = xp.where(distance > 0, xp.abs(row.discount - other.discount), row.tied_gap)
    # Pairs that are far apart in score already would otherwise drown the close calls.
    both, room = row.strength + other.strength, 0.01 + distance
    inverse = 1.0 / (both * room)
    misordered = xp.where(is_better, other.strength, row.strength) * inverse
    pull = xp.abs(row.gain - other.gain) * gap * misordered * SCALE
    hessian = pull * (1.0 - misordered * room)
    whole = (
        xp.astype(value, xp.int64) for value in (xp.where(is_better, -pull, pull), hessian, pull)
    )
    return tuple(map(Sum, whole))


def _damping(xp: Namespace, total: Array) -> Array:
    """log2(1 + pull) / pull, so that no query outweighs the others, and back from whole units."""
    pull = xp.astype(total, xp.float64) / SCALE
    return xp.where(total > 0, xp.log1p(pull) / pull * (1.4426950408889634 / SCALE), 0.0)
