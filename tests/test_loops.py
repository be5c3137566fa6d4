"""Each back end's tree loops against the portable ones, on inputs that fits seldom reach."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backend.arrays import to_host
from gpuboost.backend.operands import leaves
from gpuboost.backend.portable import PortableBackend
from gpuboost.backend.protocol import BLOCK_ROWS, Links, Tree
from gpuboost.data.binning import bin_table
from gpuboost.tree.split import Question, any_feature, goes_left
from samples import mixed_table


def spread(xp, left, total, node, feature):
    """A score that depends on every channel."""
    return sum(xp.abs(a * (b - a)) for a, b in zip(left, total, strict=True))


def alternating(xp, node, feature):
    return ((node + feature) & 1) == 0


def as_split(xp, best):
    question = Question(
        xp.astype(~best.missing_go_left, xp.uint8), xp.astype(best.last_left, xp.uint8)
    )
    return best.score > 0, best.feature, question


def grow_three_levels(loops, X, channels, chosen, features, allowed):
    """Everything that the loops report along the way, as host arrays."""
    bins, _ = bin_table(loops, X, None, 255, 0)
    flags, feature, first, last, left_child, parent = (
        loops.asarray(np.zeros(16, dtype))
        for dtype in (bool, np.int32, np.uint8, np.uint8, np.int32, np.int32)
    )
    splits, links = (flags, feature, Question(first, last)), Links(left_child, parent)
    rows = loops.root(bins, None if chosen is None else loops.asarray(chosen))
    channels, level, histograms, report = loops.asarray(channels), range(1), None, []
    for depth in range(3):
        histograms = loops.histograms(bins, rows, channels, features, level, histograms, depth < 2)
        best = loops.scan(histograms, spread, allowed)
        report += [to_host(array).copy() for array in leaves(best)]
        splits = loops.apply(as_split, best, out=splits, at=level.start)
        links, level = loops.link(links, splits[0], level, None)
        tree = Tree(links.left_child, *splits[1:])
        rows = loops.partition(bins, rows, goes_left, tree, links.parent, level)
    leaf = loops.walk(bins, goes_left, tree, level.stop)
    counts = loops.sum_by(leaf, level.stop, lambda xp, leaf: (xp.astype(leaf, xp.int64) + 1,), leaf)
    return report + [to_host(array) for array in (*links, leaf, *counts)]


def assert_as_portable(backend, *arguments):
    expected = grow_three_levels(PortableBackend(np, "cpu"), *arguments)
    with backend.open() as loops:
        for result, reference in zip(grow_three_levels(loops, *arguments), expected, strict=True):
            assert_array_equal(result, reference, strict=True)


@pytest.mark.parametrize("n_channels", [1, 2, 3, 9])
def test_any_number_of_channels_on_some_rows_and_features(backend, n_channels):
    rng = np.random.default_rng(n_channels)
    X, _ = mixed_table(333, 70)
    channels = rng.integers(-1000, 1000, (len(X), n_channels), dtype=np.int32)
    features = np.array([0, 1, 2, 5, 20, 66, 67, 69], np.int32)
    assert_as_portable(backend, X, channels, rng.random(len(X)) < 0.7, features, alternating)


def test_sums_at_the_limit_of_a_block(backend):
    n_rows = 2 * BLOCK_ROWS + 777
    X = (np.random.default_rng(0).random((n_rows, 3)) < [0.01, 0.02, 0.4]).astype(float)
    channels = np.tile(np.array([-65_535, 65_535], np.int32), (n_rows, 1))
    assert_as_portable(backend, X, channels, None, np.arange(3, dtype=np.int32), any_feature)
