"""The AdaBoost loop."""

from collections.abc import Callable
from math import fsum
from typing import NamedTuple

from tqdm.auto import trange

from gpuboost.backend.collective import collective_of
from gpuboost.backend.protocol import Backend, Bins
from gpuboost.backend.random import derive_key
from gpuboost.backend.whole_arrays import on_host
from gpuboost.boosting.collector import Collector
from gpuboost.boosting.learners import ClassLearner, NumberLearner
from gpuboost.boosting.params import AdaBoostParams
from gpuboost.boosting.row_weights import draw_counts, first_weights, mean_miss, reweighted
from gpuboost.boosting.training_set import prepare
from gpuboost.data.dataset import Dataset
from gpuboost.losses.base import Loss
from gpuboost.model.forest import Forest

NO_BETTER = 1e-12
"""Reweighting leaves the last tree exactly at chance, but for round-off."""


class Boosted(NamedTuple):
    forest: Forest
    errors: list[float]
    votes: list[float]


def adaboost(
    backend: Backend,
    data: Dataset,
    loss: Loss,
    make_learner: Callable[[Bins], ClassLearner | NumberLearner],
    params: AdaBoostParams,
    verbose: bool,
) -> Boosted:
    """`loss` serves only for the statistics of categorical columns."""
    if params.resample:
        collective_of(backend).require_all_rows("AdaBoost with resample=True", "set resample=False")
    _, bins, edges, _, so_far = prepare(backend, data, loss, params)
    learner, collector = make_learner(bins), Collector(backend, edges)
    weight = first_weights(backend, data)
    errors: list[float] = []
    votes: list[float] = []

    with trange(params.n_estimators, unit="round", disable=not verbose) as rounds:
        for index in rounds:
            seen = weight
            if params.resample:
                key = derive_key(params.random_state, "draws", index)
                seen = draw_counts(backend, weight, key) / data.n_rows
            grown, leaves, miss = learner.fit(seen)
            error = mean_miss(backend, weight, miss)
            odds = learner.odds_of_chance * (1 - error) / error if error else 0.0

            is_useless = error > 0 and odds <= 1 + NO_BETTER
            if is_useless and params.resample and (votes or index + 1 < params.n_estimators):
                continue  # another draw may do better
            if is_useless and votes:
                break
            if is_useless:
                vote = 0.0
            elif error == 0:
                vote = 1 + fsum(votes)  # in place of infinity: it outvotes all the others
            else:
                vote = params.learning_rate * float(on_host.run(lambda xp, x: xp.log(x), odds))
            errors.append(error)
            votes.append(vote)
            for output in learner.outputs(leaves, vote):
                collector.add(grown, output)
            if is_useless or error == 0:
                break
            weight = reweighted(backend, weight, miss, vote)
    start = Forest.constant(learner.baseline, so_far.features)
    return Boosted(collector.added_to(start), errors, votes)
