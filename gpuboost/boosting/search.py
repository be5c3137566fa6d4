"""Finds how many rounds suit some settings, by boosting without a part of the rows."""

from math import inf
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from gpuboost.backend.protocol import Backend
from gpuboost.boosting.gradient import Booster
from gpuboost.boosting.params import Params
from gpuboost.boosting.sampling import draw_folds
from gpuboost.boosting.training_set import prepare
from gpuboost.data.dataset import CheckedRows, Dataset
from gpuboost.losses.base import Loss
from gpuboost.losses.metrics import Scorer

CHECKS_PER_DOUBLING = 12
"""Held-out rows are scored after every round at first, and then ever more rarely."""
LUCK = 4
"""On pure noise, the best round can seem to save this many rows' worth of the loss."""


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
        fold = draw_folds(data, folds.n_parts, params.random_state, "search")
        held = [np.flatnonzero(fold == index) for index in range(folds.n_held)]
        self._held = list(map(backend.asarray, held))
        pooled = rows._replace(table=None).take(np.concatenate(held)).on(backend)
        self._n_held_rows = pooled.n_rows
        self._measure = scorer.bind(backend, pooled)
        self._sign = -1 if scorer.greater_is_better else 1
        self._sets = []
        for index in range(folds.n_held):
            is_kept = backend.asarray((fold != index).astype(np.float64))
            weight = is_kept if data.weight is None else is_kept * data.weight
            self._sets.append(prepare(backend, data._replace(weight=weight), loss, params))

    def run(self, params: Params) -> Found:
        """Up to `params.n_estimators` rounds, with all folds in step."""
        boosters = [Booster(self._backend, each, self._loss, params) for each in self._sets]
        constant, least, best_round, n_done = self._error(boosters), inf, 1, 0
        with tqdm(desc="choosing the rounds", unit="round", disable=not self._verbose) as bar:
            while n_done < (stop := min(params.n_estimators, _end(best_round))):
                start, n_done = n_done, min(stop, n_done + 1 + n_done // CHECKS_PER_DOUBLING)
                for booster in boosters:
                    for index in range(start, n_done):
                        for _ in booster.round(index):
                            pass
                if (error := self._error(boosters)) < least:
                    least, best_round = error, n_done
                bar.update(n_done - start)
        gain, luck = constant - least, abs(constant) * LUCK / self._n_held_rows
        return Found(
            least, best_round, 1 / (1 + (luck / gain) * (luck / gain)) if gain > 0 else 0.0
        )

    def _error(self, boosters: list[Booster]) -> float:
        xp, by_output = self._backend.xp, zip(*(b.rows.scores for b in boosters), strict=True)
        pooled = [xp.concat(list(map(xp.take, scores, self._held))) for scores in by_output]
        return self._sign * self._measure(pooled)


def _end(best_round: int) -> int:
    """The round at which to give up hope of a better one."""
    return 15 + best_round + best_round // 4
