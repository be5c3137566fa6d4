"""Rows in partitions, on any number of workers, give the model that one machine gives.

The workers here are threads, which is quick. test_dask_cluster.py has real ones.
"""

import pickle
from collections import defaultdict
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from itertools import pairwise
from math import fsum
from queue import SimpleQueue
from threading import Lock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpuboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    Checkpoint,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    Metric,
    load,
)
from gpuboost.backend.portable import PortableBackend
from gpuboost.dask.quantiles import pooled_quantiles
from gpuboost.dask.team import Team
from gpuboost.data.pieces import Partitions
from samples import mixed_table, shop, targets
from test_same_model import FEATURES, not_traceable

SMALL = {"n_estimators": 3, "max_depth": 3}


class Threads:
    """Runs a function of a `Team` on each of several threads."""

    def __init__(self, size):
        self.size, self.sent = size, []
        self._queues, self._lock = defaultdict(SimpleQueue), Lock()

    def queue(self, sender, receiver):
        with self._lock:
            return self._queues[sender, receiver]

    def run(self, function):
        teams = [Team(rank, self.size, Post(self, rank)) for rank in range(self.size)]
        with ThreadPoolExecutor(self.size) as executor:
            futures = [executor.submit(function, team) for team in teams]
            done, _ = wait(futures, return_when=FIRST_EXCEPTION)
            for pair in np.ndindex(self.size, self.size):
                self.queue(*pair).put(None)  # which fails those that still wait
            for future in done:
                future.result()
        return [future.result() for future in futures]


class Post:
    def __init__(self, threads, rank):
        self._threads, self._rank = threads, rank

    def send(self, receiver, exchange, value):
        data = pickle.dumps((exchange, value))
        self._threads.sent += [len(data)] * (self._rank == 0)
        self._threads.queue(self._rank, receiver).put(data)

    def receive(self, sender, exchange):
        sent_in, value = pickle.loads(self._threads.queue(sender, self._rank).get(timeout=300))
        assert sent_in == exchange
        return value


def fit_on_threads(model, shares, threads=None, backends=None, **arguments):
    """`shares` has each worker's bounds of partitions, as fractions of the rows."""

    def fit(team):
        own = {}
        for name, values in arguments.items():
            bounds = [round(len(values) * fraction) for fraction in shares[team.rank]]
            rows = getattr(values, "iloc", values).__getitem__
            own[name] = rows(slice(bounds[0], bounds[-1]))
            if name.startswith("X"):
                loaders = [partial(rows, slice(*pair)) for pair in pairwise(bounds)]
                own[name] = Partitions(dict(enumerate(loaders)), team)
        fresh = pickle.loads(pickle.dumps(model)).set_params(n_jobs=1)
        return fresh.set_params(backend=backends[team.rank] if backends else "auto").fit(**own)

    return (threads or Threads(len(shares))).run(fit)


ONE, TWO = [[0, 0.3, 1]], [[0, 0.1, 0.1, 0.2], [0.2, 0.7, 1]]
THREE, WITH_AN_IDLE_ONE = [[0, 0.4], [0.4, 0.6], [0.6, 0.8, 1]], [[0, 0], [0, 0.6], [0.6, 1]]


def assert_same(model, reference):
    assert model.forest_ == reference.forest_
    for name in ("params_", "evals_result_", "best_score_", "n_features_in_"):
        assert getattr(model, name, None) == getattr(reference, name, None)
    assert_array_equal(
        getattr(model, "classes_", 0), getattr(reference, "classes_", 0), strict=True
    )
    ours, theirs = model._schema, reference._schema
    assert (ours.names, ours.kinds) == (theirs.names, theirs.kinds)
    assert list(ours.level_kinds.items()) == list(theirs.level_kinds.items())
    for position, levels in theirs.levels.items():
        assert_array_equal(ours.levels[position], levels, strict=True)


def check(model, layouts=(TWO, THREE), backends=None, **arguments):
    reference = pickle.loads(pickle.dumps(model)).fit(**arguments)
    assert reference.forest_.nodes.gain.any()
    for shares in layouts:
        for fitted in fit_on_threads(model, shares, backends=backends, **arguments):
            assert_same(fitted, reference)
    return reference


def feature_case(feature):
    model, task = FEATURES[feature]
    model = clone(model).set_params(**SMALL)
    rng, (X, signal) = np.random.default_rng(0), mixed_table(300)
    X, signal = np.c_[X[np.argsort(signal)], rng.random(300)], np.sort(signal)
    y = (targets(signal) | {"positive": np.exp(signal / 2), "two": np.c_[signal, signal**2]})[task]
    arguments = {"X": X, "y": y, "sample_weight": rng.uniform(0.5, 2, 300)}
    if "eval_metric" in model.get_params():
        arguments |= {"X_val": X[::3], "y_val": y[::3]}
    else:
        model.set_params(resample=False)
    if isinstance(model, GradientBoostingRanker):
        arguments |= {"qid": np.arange(300) // 30, "qid_val": np.arange(100) // 10}
        arguments |= {"y": rng.permutation(y), "sample_weight_val": rng.random(100)}
    return model, arguments


@pytest.mark.parametrize("feature", [name for name in FEATURES if "whole arrays" not in name])
def test_each_feature_on_rows_sorted_by_the_target(feature):
    model, arguments = feature_case(feature)
    check(model, (ONE, TWO, WITH_AN_IDLE_ONE), **arguments)


@pytest.mark.parametrize("feature", ["gradient multiclass", "huber", "controls", "ranker"])
@pytest.mark.parametrize("weighted", [False, True])
def test_streamed_rows(backend, feature, weighted):
    model, arguments = feature_case(feature)
    arguments["sample_weight"] = arguments["sample_weight"] if weighted else None
    lazy = {
        name: da.from_array(v, (70, 4)[: v.ndim]) for name, v in arguments.items() if v is not None
    }
    assert_same(clone(model).fit(**lazy), model.set_params(backend="numpy").fit(**arguments))


@pytest.mark.parametrize("feature", ["huber", "curves", "controls", "ranker", "adaboost"])
def test_workers_of_different_back_ends(emulated_cupy, feature):
    model, arguments = feature_case(feature)
    check(model, [THREE], ["portable", "cupy", "numpy"], **arguments)
    check(model, [WITH_AN_IDLE_ONE], ["cupy", "numpy", "numpy"], **arguments)
    check(model, [WITH_AN_IDLE_ONE], ["portable", "numpy", "numpy"], **arguments)


@pytest.mark.parametrize("task", ["multiclass", "ranking"])
def test_the_defaults_with_categories(task):
    X, signal = shop(200)
    kind, arguments = GradientBoostingClassifier, {"X": X, "y": np.digitize(signal, [0, 2])}
    if task == "ranking":
        kind, arguments["qid"] = GradientBoostingRanker, np.arange(200) // 10
    check(kind(), [TWO], **arguments)


def test_the_defaults_with_copies_of_rows_and_a_wild_target():
    X, y = mixed_table(100, 3)
    y[0] = 1e6
    check(GradientBoostingRegressor(), [WITH_AN_IDLE_ONE], X=np.r_[X, X], y=np.r_[y, y])


def test_early_stopping_with_an_offset():
    (X, y), offset = shop(400), np.linspace(0, 1, 400)
    model = GradientBoostingRegressor(max_depth=3, learning_rate=0.9, early_stopping_rounds=3)
    training = {"X": X[:300], "y": y[:300], "offset": offset[:300]}
    fitted = check(model, **training, X_val=X[300:], y_val=y[300:], offset_val=offset[300:])
    assert fitted.n_estimators_ < 50


def test_columns_that_partitions_see_differently():
    X, signal = shop(300)
    row = np.arange(300)
    X["late text"] = pd.Series((row % 7).astype(str), dtype=object).mask(row < 150)
    X["early ids"] = pd.Series(row % 9 + 2**60, dtype="Int64").mask(row > 100)
    X["halves"] = np.where(row < 200, row % 6, row % 6 + 0.5)
    X["late date"] = pd.Series(pd.to_datetime(row * 10**15)).mask(row < 200)
    X["category"], X["nothing"] = pd.Categorical(row // 20), np.nan
    y = np.where(row < 100, "early", np.where(signal > 1, "high", "low")).astype(object)
    listed = ["early ids", "halves", "nothing"]
    check(GradientBoostingClassifier(**SMALL, categorical_features=listed), X=X, y=y)


def test_a_worker_whose_rows_all_have_no_weight():
    X, signal = shop(300)
    X.loc[:59, "town"], y = "only here", np.digitize(signal, [0, 2])
    y[:60], weight = 7, np.r_[np.zeros(60), np.random.default_rng(0).random(240)]
    model = GradientBoostingClassifier(**SMALL, class_weight="balanced", min_samples_leaf=5)
    assert len(check(model, X=X, y=y, sample_weight=weight).classes_) == 3


@pytest.mark.parametrize("weighted", [False, True])
def test_a_table_of_many_blocks_with_values_that_the_sample_misses(weighted):
    rng, (X, y) = np.random.default_rng(0), mixed_table(200_000, 5)
    X[:, 3], X[:, 4] = 0, np.where(np.isnan(X[:, 4]), np.nan, X[:, 4] > 0)
    X[-3:, 3], y[-3:] = 1, 500
    X[rng.choice(len(X), 400), 4] = rng.random(400)
    weights = {"sample_weight": rng.random(len(y))} if weighted else {}
    model = GradientBoostingRegressor(n_estimators=2, max_depth=5, subsample=0.9)
    assert 3 in check(model, [TWO], X=X, y=y, **weights).forest_.nodes.feature


def test_levels_too_wide_for_one_batch():
    X, y = mixed_table(6000, 40)
    model = GradientBoostingRegressor(n_estimators=1, max_depth=12, colsample_bytree=0.8)
    check(model, [TWO], X=X, y=y)


def test_a_warm_start():
    X, y = shop(300)
    model = GradientBoostingRegressor(**SMALL, warm_start=True).fit(X[:100], y[:100])
    check(model.set_params(n_estimators=6), (TWO, WITH_AN_IDLE_ONE), X=X, y=y)


@pytest.mark.parametrize("size", range(1, 8))
def test_any_number_of_workers_agree(size):
    values = [[1e100 * (-1) ** rank, 0.1 * rank, 2.0**-55] for rank in range(size)]

    def ask(team):
        rank = team.rank
        return team.sum(rank), team.max(-rank), team.gather(rank), team.fsum(values[rank])

    total = fsum(np.ravel(values))
    assert Threads(size).run(ask) == [(sum(range(size)), 0, list(range(size)), total)] * size


@pytest.mark.parametrize("n_groups", [1, 9, 2000, 20_000])
@pytest.mark.parametrize("fraction", [0.1, 0.5])
def test_pooled_quantiles_are_those_of_all_rows(n_groups, fraction):
    rng = np.random.default_rng(n_groups)
    groups, weights = rng.integers(n_groups, size=400, dtype=np.int32), rng.integers(3, size=400)
    values = np.r_[rng.normal(size=300).round(1), -0.0, 1e300, rng.normal(size=98)]
    expected = PortableBackend(np, "cpu").quantile_by(groups, n_groups, values, weights, fraction)

    def find(team):
        own = (array[team.rank :: 2] for array in (groups, values, weights))
        return pooled_quantiles(team, *own, n_groups, fraction).tobytes()

    assert Threads(2).run(find) == [np.stack(expected).tobytes()] * 2


class Copies(Team):
    """As if each of 2**doublings workers had the same rows."""

    def __init__(self, doublings):
        super().__init__(0, 1, None)
        self.doublings = doublings

    def reduce(self, value, combine):
        for _ in range(self.doublings):
            value = combine(value, value)
        return value


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_sums_do_not_overflow_up_to_the_limit_on_rows(loss):
    """Gradients of one size and sign in each half of the rows give the largest sums."""
    X = np.arange(1024.0)[:, None] // 8
    y, weight = np.where(X[:, 0] < 64, -1.99, 1.99), np.full(1024, 1.99)
    model = GradientBoostingRegressor(loss=loss, n_estimators=1, learning_rate=1, reg_lambda=0)
    for doublings in (20, 21):
        model.fit(Partitions({0: X.copy}, Copies(doublings)), y, weight)
        assert_allclose(model.predict(X), y, rtol=1e-5)
        assert_allclose(model.forest_.nodes.sum_hessians[0], 1.99 * 1024 * 2**doublings)
    with pytest.raises(ValueError, match="4,294,967,296 rows; the limit is 4,294,967,295"):
        model.fit(Partitions({0: X.copy}, Copies(22)), y)


def test_what_a_round_sends_does_not_grow_with_the_rows():
    def sent(n_rows, n_rounds):
        X, threads = np.random.default_rng(0).integers(20, size=(n_rows, 4)), Threads(2)
        model = GradientBoostingRegressor(n_estimators=n_rounds, max_depth=3, learning_rate=0.1)
        fit_on_threads(model, TWO, threads, X=X, y=X.sum(axis=1))
        return np.array([len(threads.sent), sum(threads.sent)])

    few, many = (sent(n_rows, 2) - sent(n_rows, 1) for n_rows in (1000, 50_000))
    assert_array_equal(few, many)
    assert few[0] == 3 + 3  # one for each level, two for the scales, and one for the leaves


@pytest.mark.parametrize(
    ("model", "more", "message"),
    [
        (AdaBoostRegressor(), {}, "resample=True needs all the rows"),
        (AdaBoostClassifier(resample=True), {}, "resample=True needs all the rows"),
        (GradientBoostingRegressor(loss=not_traceable), {}, "loss that runs on whole arrays"),
        (
            GradientBoostingRegressor(eval_metric=Metric(np.dot, True)),
            {"X_val": np.eye(6), "y_val": np.ones(6)},
            "Metric of your own",
        ),
        (GradientBoostingRanker(), {"qid": np.arange(100) // 15}, "query 1 of qid is cut across"),
        (GradientBoostingRegressor(), {"sample_weight": np.zeros(100)}, "is all zero"),
        (
            GradientBoostingRegressor(),
            {"X": pd.DataFrame({"a": [1] * 20 + ["x"] * 80})},
            "column 'a' of X is of the kind 'number' in one partition, but 'category' in a later",
        ),
        (GradientBoostingClassifier(), {"y": pd.Series([1] * 20 + ["x"] * 80)}, "mixes labels"),
    ],
)
def test_refusals(model, more, message):
    X, signal = mixed_table(100)
    with pytest.raises(ValueError, match=message):
        fit_on_threads(model, TWO, **{"X": X, "y": signal > 0} | more)


@pytest.mark.parametrize("n_done", [2, 6])
def test_a_checkpoint_resumes_early_stopping_to_the_same_model(tmp_path, n_done):
    (X, y), path = shop(400), tmp_path / "so far.gpb"
    arguments = {"X": X[:300], "y": y[:300], "X_val": X[300:], "y_val": y[300:]}
    model = GradientBoostingRegressor(learning_rate=0.9, early_stopping_rounds=6)
    reference = clone(model).fit(**arguments)
    callbacks = [Checkpoint(path, every=2), lambda progress: progress.n_rounds == n_done]
    model.set_params(callbacks=callbacks).fit(**arguments)
    resumed = load(path).set_params(warm_start=True, callbacks=None).fit(**arguments)
    assert resumed.forest_ == reference.forest_
    assert resumed.evals_result_ == reference.evals_result_


def test_a_checkpoint_resumes_a_default_fit_to_the_rounds_that_its_search_chose(tmp_path):
    (X, y), path = shop(200), tmp_path / "so far.gpb"
    reference = GradientBoostingRegressor().fit(X, y)
    callbacks = [Checkpoint(path, every=5), lambda progress: progress.n_rounds == 7]
    GradientBoostingRegressor(callbacks=callbacks).fit(X, y)
    resumed = load(path).set_params(warm_start=True, callbacks=None)
    assert_same(resumed.fit(X, y), reference)
    assert resumed.fit(X, y).n_estimators_ == reference.n_estimators_ + 100
