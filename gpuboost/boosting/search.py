"""Finds how many rounds suit some settings, by boosting without a part of the rows."""

from collections.abc import Iterable
from math import fsum, inf, sqrt
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from gpuboost.backend.collective import collective_of
from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.boosting.gradient import Booster
from gpuboost.boosting.held_out import is_dominated, search_folds, tame_ranges, tamed
from gpuboost.boosting.params import Params
from gpuboost.boosting.training_set import prepare
from gpuboost.data.dataset import CheckedRows, Dataset
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.base import Loss
from gpuboost.losses.links import Logit, Softmax
from gpuboost.losses.metrics import Scorer

CHECKS_PER_DOUBLING = 12
"""Held-out rows are scored after every round at first, and then ever more rarely."""
LUCKY_EVIDENCE = 3.0
"""A squared t-statistic that the best round on pure noise reaches now and then."""


class Folds(NamedTuple):
    """The rows are dealt into `n_parts`, and each of the first `n_held` is held out in turn."""

    n_parts: int
    n_held: int


class Found(NamedTuple):
    error: float
    """The held-out metric, negated if greater is better."""
    n_rounds: int
    trust: float
    """From 0 to 1: how surely its gain over the constant model is more than luck."""


class Search:
    """Held-out rows stay in the table with a weight of 0, so that it need not be copied."""

    def __init__(
        self,
        backend: Backend,
        rows: CheckedRows,
        data: Dataset,
        loss: Loss,
        scorer: Scorer,
        verbose: bool,
        params: Params,
        folds: Folds,
    ) -> None:
        self._backend, self._loss, self._verbose = backend, loss, verbose
        fold = search_folds(backend, data, folds.n_parts, params.random_state)
        held = [np.flatnonzero(fold == index) for index in range(folds.n_held)]
        self._held = list(map(backend.asarray, held))
        self._pooled = rows._replace(table=None).take(np.concatenate(held)).on(backend)
        self.has_wild_targets = False
        if not (isinstance(loss.link, Logit | Softmax) or data.queries or data.offsets):
            ranges = tame_ranges(backend, data)
            self.has_wild_targets = is_dominated(backend, data, ranges)
            data, self._pooled = tamed(backend, data, ranges), tamed(backend, self._pooled, ranges)
        self._measure = scorer.bind(backend, self._pooled)
        self._sign = -1 if scorer.greater_is_better else 1
        self._by_target = len(data.targets) > 1 and scorer.name == loss.name
        self._sets = []
        for index in range(folds.n_held):
            is_kept = backend.asarray((fold != index).astype(np.float64))
            weight = is_kept if data.weight is None else is_kept * data.weight
            self._sets.append(prepare(backend, data._replace(weight=weight), loss, params))

    def run(self, params: Params) -> Found:
        """Up to `params.n_estimators` rounds, with all folds in step."""
        boosters = [Booster(self._backend, each, self._loss, params) for each in self._sets]
        start = best = self._held_out(booster.rows.scores for booster in boosters)
        gradients = self._held_out(map(self._gradients, boosters))
        units = self._loss.means(self._backend, self._pooled, start) if self._by_target else None
        least, best_round, n_done = inf, 1, 0
        with tqdm(desc="choosing the rounds", unit="round", disable=not self._verbose) as bar:
            while n_done < (last := min(params.n_estimators, _last_hope(best_round))):
                rounds = range(n_done, n_done := min(last, _next_check(n_done)))
                for booster in boosters:
                    for index in rounds:
                        list(booster.round(index))
                scores = self._held_out(booster.rows.scores for booster in boosters)
                if (error := self._error(scores, units)) < least:
                    least, best_round, best = error, n_done, scores
                bar.update(len(rounds))
        evidence = list(map(self._evidence, gradients, start, best))
        odds = fsum(evidence) / sqrt(len(evidence)) / LUCKY_EVIDENCE
        return Found(least, best_round, odds * odds / (1 + odds * odds))

    def _held_out(self, by_fold: Iterable[list[Array]]) -> list[Array]:
        """For each output, the held-out rows' entries, fold after fold."""
        xp, by_output = self._backend.xp, zip(*by_fold, strict=True)
        return [xp.concat(list(map(xp.take, arrays, self._held))) for arrays in by_output]

    def _gradients(self, booster: Booster) -> list[Array]:
        by_output = self._loss.operands(self._backend, booster.rows.data, booster.rows.scores)
        return [self._backend.apply(self._loss.derivatives, *each)[0] for each in by_output]

    def _error(self, scores: list[Array], units: list[float] | None) -> float:
        if units is None:
            return self._sign * self._measure(scores)
        # Each target counts by its share of the constant model's loss, whatever its units.
        means = self._loss.means(self._backend, self._pooled, scores)
        return fsum(mean / unit for mean, unit in zip(means, units, strict=True) if unit > 0)

    def _evidence(self, gradient: Array, before: Array, after: Array) -> float:
        """The squared t-statistic for the scores' having moved against the gradient."""
        backend, operands = self._backend, (gradient, before, after, self._pooled.weight)
        if (mean := weighted_mean(backend, None, _descent, *operands)) <= 0:
            return 0.0
        n_rows = collective_of(backend).sum(self._pooled.n_rows)
        return n_rows / weighted_mean(backend, None, _deviation, *operands, mean)


def _descent(xp: Namespace, gradient: Array, before: Array, after: Array, weight: Array) -> Array:
    descent = gradient * (before - after)
    return descent if weight is None else descent * weight


def _deviation(
    xp: Namespace, gradient: Array, before: Array, after: Array, weight: Array, mean: Array
) -> Array:
    return xp.square(_descent(xp, gradient, before, after, weight) / mean)


def _next_check(n_done: int) -> int:
    return n_done + 1 + n_done // CHECKS_PER_DOUBLING


def _last_hope(best_round: int) -> int:
    """The round by which a better one should have come."""
    return 15 + best_round + best_round // 4
