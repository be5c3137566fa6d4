"""Grows a tree a whole level at a time, with no Python step for any one node."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.operands import Array, Formula, map_operands
from gpuboost.backend.protocol import Backend, Bins, Links, Tree
from gpuboost.tree.split import Question, Splits, any_feature, goes_left

UNCOUNTED_SLOTS = 2**10
"""A level up to this wide gets a slot for every node it could have, and so needs no count."""


class Criterion(NamedTuple):
    """How cuts are scored, and whether the best becomes a split. Both formulas get `operands`."""

    score: Formula
    accept: Formula
    operands: tuple[Any, ...]


class Grown(NamedTuple):
    """A tree on the device. Its arrays are longer than `n_nodes`, and may have dead slots."""

    splits: Splits
    links: Links
    n_nodes: int

    @property
    def tree(self) -> Tree:
        return Tree(self.links.left_child, self.splits.feature, self.splits.question)


class Grower:
    def __init__(self, backend: Backend, bins: Bins, max_depth: int) -> None:
        self._backend, self._bins, self._max_depth = backend, bins, max_depth
        self._features = np.arange(bins.n_features, dtype=np.int32)

    def grow(self, channels: Array, criterion: Criterion) -> Grown:
        backend, bins = self._backend, self._bins
        batch_size = backend.histogram_slots(bins, channels.shape[1])
        splits, links = self._blank_nodes(
            min(2 ** min(self._max_depth + 1, 20), 2 * UNCOUNTED_SLOTS)
        )
        rows, level, parents = backend.root(bins, None), range(1), None

        for depth in range(1, self._max_depth + 1):
            is_last, fits = depth == self._max_depth, len(level) <= batch_size
            keep = fits and not is_last
            for start in range(0, len(level), batch_size):
                nodes = level[start : start + batch_size]
                histograms = backend.histograms(
                    bins, rows, channels, self._features, nodes, parents if fits else None, keep
                )
                best = backend.scan(histograms, criterion.score, any_feature, *criterion.operands)
                splits = backend.apply(
                    criterion.accept, best, *criterion.operands, out=splits, at=nodes.start
                )
            parents = histograms if keep else None

            width = 2 * len(level)
            splits, links = self._with_room((splits, links), level.stop + width)
            must_count = width > UNCOUNTED_SLOTS or (width > batch_size and not is_last)
            links, level = backend.link(
                links, splits.is_split, level, None if must_count else len(level)
            )
            if is_last or not level:
                break
            tree = Tree(links.left_child, splits.feature, splits.question)
            rows = backend.partition(bins, rows, goes_left, tree, links.parent, level)
        return Grown(splits, links, level.stop)

    def _blank_nodes(self, n_nodes: int) -> tuple[Splits, Links]:
        xp, device = self._backend.xp, self._backend.device

        def blank(dtype: Any) -> Array:
            return xp.zeros(n_nodes, dtype=dtype, device=device)

        question = Question(blank(xp.uint8), blank(xp.uint8))
        splits = Splits(blank(xp.bool), blank(xp.int32), question, blank(xp.float64))
        return splits, Links(blank(xp.int32), blank(xp.int32))

    def _with_room(self, nodes: tuple[Splits, Links], n_nodes: int) -> tuple[Splits, Links]:
        xp = self._backend.xp
        while nodes[1].parent.shape[0] < n_nodes:
            nodes = map_operands(lambda array, _: xp.concat([array, xp.zeros_like(array)]), nodes)
        return nodes
