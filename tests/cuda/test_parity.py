"""The kernels against the CPU, bit for bit, where their own layout has edges."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.backend.arrays import to_host
from gpuboost.backend.operands import Max, Sum, Table, leaves, map_operands
from gpuboost.backend.portable import PortableBackend
from gpuboost.backend.protocol import BLOCK_ROWS
from gpuboost.data.binning import bin_table
from gpuboost.tree.constraints import Limits
from gpuboost.tree.grower import Criterion, Grower, Sample
from gpuboost.tree.questions import Question, Splits
from samples import mixed_table

pytestmark = pytest.mark.kernels_only


def assert_same_fit(backend, X, y, weight=None, kind=GradientBoostingRegressor, **parameters):
    parameters = {"n_estimators": 2, "max_depth": 3} | parameters
    reference = kind(**parameters, backend="numpy").fit(X, y, weight)
    model = backend.fit(kind(**parameters), X, y, weight)
    assert model.forest_ == reference.forest_
    assert_array_equal(backend.call(model.predict, X), reference.predict(X))
    return reference


def assert_as_portable(backend, job):
    expected = leaves(job(PortableBackend(np, "cpu")))
    with backend.open() as loops:
        for result, reference in zip(leaves(job(loops)), expected, strict=True):
            assert_array_equal(to_host(result), reference, strict=True)


def apply_to(*operands, formula):
    def job(loops):
        return loops.apply(formula, *map(loops.asarray, operands))

    return job


def any_feature(xp, node, feature):
    return feature >= 0


def spread(xp, left, total, node, feature, *more):
    return sum(xp.abs(a * (b - a)) for a, b in zip(left, total, strict=True))


@pytest.mark.parametrize(
    ("n_rows", "n_features"), [(1, 3), (33, 31), (511, 32), (513, 33), (4097, 3), (9001, 70)]
)
def test_ragged_tails_of_warps_chunks_blocks_and_tiles(backend, n_rows, n_features):
    X, y = mixed_table(n_rows, n_features)
    assert_same_fit(backend, X.astype(np.float32), y, np.abs(y) + 0.1)


def test_a_deep_tree_with_dead_slots_and_counted_levels(backend):
    model = assert_same_fit(backend, *mixed_table(700, 3), n_estimators=1, max_depth=13)
    assert model.forest_.tree_sizes[0] > 200


def test_levels_in_batches_without_parents(backend, monkeypatch):
    monkeypatch.setattr(import_module("gpuboost_cupy.histograms"), "MOST_SLOTS", 3)
    assert_same_fit(backend, *mixed_table(600, 4), n_estimators=1, max_depth=6)


def test_many_classes(backend):
    X, signal = mixed_table(400, 3)
    y = np.argsort(np.argsort(signal)) % 12
    assert_same_fit(backend, X, y, kind=GradientBoostingClassifier, max_depth=2)


def test_a_table_beyond_the_binning_sample(backend):
    X, y = mixed_table(70_000, 3)
    X[:, 1] = np.arange(len(X)) == 69_999  # a value for the sample to miss
    assert_same_fit(backend, X.astype(np.float32), y, n_estimators=1, max_depth=2)


def test_float32_subnormals_are_told_apart(backend):
    X = (np.arange(-100, 100)[:, None] * 2.0**-149).astype(np.float32)
    model = assert_same_fit(backend, X, np.arange(200.0))
    assert len(np.unique(model.predict(X))) >= 8


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "layout",
    [lambda X: X[::-1, ::2], lambda X: X.T[:40, :300].T, lambda X: X[:300].T[:, :9]],
    ids=["reversed and strided", "a corner", "by column"],
)
def test_any_strides_in_several_pieces(backend, monkeypatch, layout, on_device):
    tables = import_module("gpuboost_cupy.tables")
    monkeypatch.setattr(tables, "PIECE_BYTES", 1000)
    monkeypatch.setattr(tables, "LEAST_BYTES_PER_COPIER", 300)
    monkeypatch.setattr(import_module("gpuboost.data.binning"), "SAMPLE_ROWS", 64)
    whole, _ = mixed_table(401, 6)
    X, given = layout(whole), layout(backend.array(whole) if on_device else whole)
    y, parameters = np.nan_to_num(X[:, -1]), {"n_estimators": 2, "max_depth": 2, "n_jobs": 3}
    reference = GradientBoostingRegressor(**parameters, backend="numpy").fit(X, y)
    model = GradientBoostingRegressor(**parameters).fit(given, y)
    assert model.forest_ == reference.forest_
    assert_array_equal(to_host(model.predict(given)), reference.predict(X))
    assert_array_equal(to_host(model.apply(given)), reference.apply(X))
    assert model.predict(given[:0]).shape == (0,)


def test_a_block_hands_in_its_sums_before_they_overflow(backend, monkeypatch):
    n_rows = 3 * BLOCK_ROWS + 5
    monkeypatch.setattr(import_module("gpuboost_cupy.histograms"), "LEAST_SHARE", n_rows)
    X = (np.arange(n_rows) < 7).astype(float)[:, None]
    channels = np.tile(np.array([-(2**16), 2**16 - 1], np.int32), (n_rows, 1))

    def job(loops):
        bins, _ = bin_table(loops, X, None, 255, 0)
        given = (loops.root(bins, None), loops.asarray(channels), np.zeros(1, np.int32), range(1))
        return loops.scan(loops.histograms(bins, *given, None, False), spread, any_feature)

    assert_as_portable(backend, job)


@pytest.mark.parametrize(("n_channels", "n_features"), [(2, 130), (200, 3)])
def test_features_that_change_from_tree_to_tree(backend, n_channels, n_features):
    rng = np.random.default_rng(0)
    X = np.round(mixed_table(300, n_features)[0])
    channels = np.eye(n_channels, dtype=np.int32)[rng.integers(0, n_channels, len(X))] * 1000
    subsets = [rng.random(n_features) < share for share in (0.2, 0.9, 0.2, 0.6, 1)]
    subsets = [np.flatnonzero(s | (np.arange(n_features) == 1)).astype(np.int32) for s in subsets]
    factors = rng.random(n_features) - 0.2

    def score(xp, left, total, node, feature, factor):
        return spread(xp, left, total, node, feature) * xp.abs(factor[feature])

    def allowed(xp, node, feature, factor):
        return factor[feature] > 0

    def job(loops):
        bins, _ = bin_table(loops, X, None, 255, 0)
        results, table = [], Table(loops.asarray(factors))
        for features, share in zip(subsets, (1, 0.5, 0, 0.1, 0.9), strict=True):
            rows = loops.root(bins, loops.asarray(np.linspace(0, 0.99, len(X)) < share))
            sums = loops.histograms(
                bins, rows, loops.asarray(channels), features, range(1), None, 0
            )
            best = loops.scan(sums, score, allowed, table)
            results.append(map_operands(lambda array, _: to_host(array).copy(), best))
        return tuple(results)

    assert_as_portable(backend, job)


def test_a_split_may_leave_a_child_empty(backend):
    X, _ = mixed_table(200, 3)
    channels = np.random.default_rng(0).integers(1, 99, (len(X), 2), dtype=np.int32)

    def accept(xp, best, *more):
        is_odd = xp.astype(best.total[0], xp.int64) & 1 == 1
        last_left = xp.astype(xp.where(is_odd, 255, best.last_left), xp.uint8)
        question = Question(xp.zeros_like(last_left), last_left)
        return Splits(best.score >= 0, best.feature, question, best.score, None)

    def job(loops):
        grower = Grower(loops, bin_table(loops, X, None, 255, 0)[0], 4, None, Limits())
        sample = Sample(np.arange(3, dtype=np.int32))
        grown = grower.grow(loops.asarray(channels), Criterion(spread, accept, ()), sample)
        return grown.splits, grown.links

    assert_as_portable(backend, job)


@pytest.mark.parametrize(("n_rows", "n_groups"), [(0, 3), (9000, 1), (9000, 500), (9000, 20_000)])
def test_sums_by_group_carry_between_their_halves(backend, n_rows, n_groups):
    rng = np.random.default_rng(0)
    groups = rng.integers(-1, n_groups + 1, n_rows, dtype=np.int32)
    values = rng.integers(-(2**49), 2**49, n_rows)

    def job(loops):
        given = loops.asarray(groups), n_groups, lambda xp, v: (v, v | 0xFFFFFFFF, 1)
        return loops.sum_by(*given, loops.asarray(values))

    assert_as_portable(backend, job)


@pytest.mark.parametrize("fraction", [1e-9, 0.5, 1 - 2.0**-53])
@pytest.mark.parametrize(("n_rows", "n_groups"), [(3000, 1), (900, 300), (5000, 5000)])
def test_quantiles_with_each_width_of_digit(backend, n_rows, n_groups, fraction):
    rng = np.random.default_rng(0)
    edges = [0.0, 5e-324, 1.0, np.nextafter(1, 2), 1e308, np.inf, *rng.normal(size=6)]
    values = rng.choice(edges, n_rows) * rng.choice([-1, 1], n_rows)
    groups = rng.integers(0, n_groups, n_rows, dtype=np.int32)
    weights = rng.integers(0, 3, n_rows) * (2**39 - 1)

    def job(loops):
        rows, given = loops.asarray(groups), loops.asarray(values)
        found = (
            loops.quantile_by(rows, n_groups, given, each, fraction)
            for each in (loops.asarray(weights), None)
        )
        return tuple(to_host(array).view(np.int64) for array in leaves(tuple(found)))

    assert_as_portable(backend, job)


@pytest.mark.parametrize(("n_rows", "longest"), [(1, 12_000), (45, 12_000), (701, 70), (7001, 9)])
def test_ranges_with_each_size_of_team(backend, n_rows, longest):
    def formula(xp, j, own, others):
        return Max(others[j] * own), Sum(j << 20), Max(own), Sum(xp.astype(others[j] > 0, xp.int64))

    rng = np.random.default_rng(0)
    own, others = rng.normal(size=n_rows), rng.normal(size=longest)
    starts, stops = np.sort(rng.integers(0, longest, (2, n_rows)), axis=0)
    stops[1::5] = starts[1::5]

    def job(loops):
        operands = formula, loops.asarray(own), Table(loops.asarray(others))
        return loops.reduce_ranges(loops.asarray(starts), loops.asarray(stops), *operands)

    assert_as_portable(backend, job)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_operations_that_cpp_leaves_undefined(backend, dtype):
    def formula(xp, a, b):
        either = ~a if a.dtype.kind == "u" else -a
        return a + b, a - b, a * b, a << b, a >> b, ~a, either, a ^ int(limits.min), a < b

    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, 7, 8, 31, 32, 63, 64, 100], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.append(edges, ~edges)] * 2))
    assert_as_portable(backend, apply_to(a, b, formula=formula))


def test_float32_formulas_keep_subnormals(backend):
    def formula(xp, a, b):
        shortened = xp.astype(xp.astype(a, xp.float64) * 0.3, xp.float32)
        return a + b, a * b, a / b, xp.sqrt(a), -a, a < b, xp.where(a > 0, a, 1e-44), shortened

    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(2, 500)) * 10.0 ** rng.integers(-45, 2, (2, 500))).astype(np.float32)
    assert_as_portable(backend, apply_to(a, b, formula=formula))


@pytest.mark.parametrize("special", [0.0, -np.inf, np.nan, -np.nan])
def test_sums_and_maxima_in_any_order(backend, special):
    def formula(xp, a, k):
        return Max(a), Sum(k), a + 1, Max(xp.astype(k, xp.float64)), Sum(-k)

    a = np.random.default_rng(0).normal(size=5000)
    a[4321] = special
    assert_as_portable(backend, apply_to(a, np.arange(5000) << 30, formula=formula))


def test_results_that_would_overrun_out_are_refused(backend):
    with backend.open() as loops, pytest.raises(ValueError, match="no room"):
        loops.apply(lambda xp, a: a, loops.asarray(np.ones(5)), out=loops.asarray(np.ones(6)), at=2)
