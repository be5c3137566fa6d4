"""Grows a tree a whole level at a time, with no Python step for any one node."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.operands import Array, Formula, Table, map_operands
from gpuboost.backend.protocol import Backend, Bins, Histograms, Links, Rows, Tree
from gpuboost.tree.best_first import keep_best
from gpuboost.tree.constraints import Limits, NodeDraw, Paths, inherit, is_allowed
from gpuboost.tree.questions import Question, Splits, goes_left

UNCOUNTED_DEPTH = 10
"""Down to here a level gets a slot for every node that it could have, and so needs no count."""


class Criterion(NamedTuple):
    """How cuts are scored, and whether the best becomes a split. Both formulas get the `rules`."""

    score: Formula
    accept: Formula
    rules: Any


class Sample(NamedTuple):
    """What one tree may learn from."""

    features: np.ndarray
    chosen_rows: Array | None = None
    node_draw: NodeDraw | None = None


class Grown(NamedTuple):
    """A tree on the device. Its arrays are longer than `n_nodes`, and may have dead slots."""

    splits: Splits
    links: Links
    levels: list[range]

    @property
    def n_nodes(self) -> int:
        return self.levels[-1].stop

    @property
    def tree(self) -> Tree:
        return Tree(self.links.left_child, self.splits.feature, self.splits.question)

    def find_leaves(self, backend: Backend, bins: Bins) -> Array:
        """Each row's leaf, valid until the next tree is grown or walked."""
        return backend.loops_for(bins).walk(bins, goes_left, self.tree, self.n_nodes)


class Grower:
    def __init__(
        self,
        backend: Backend,
        bins: Bins,
        max_depth: int | None,
        max_leaves: int | None,
        limits: Limits,
    ) -> None:
        self._backend, self._bins, self._limits = backend, bins, limits
        self._loops = backend.loops_for(bins)
        self._max_depth, self._max_leaves = max_depth, max_leaves
        self._capacity = 2 ** (min(max_depth or UNCOUNTED_DEPTH, UNCOUNTED_DEPTH) + 1)
        self.numbers = self._count_to(self._capacity)
        """Counts from 0 to past the last node of every tree so far."""
        self._paths = self._blank_paths()
        self._turns = None if max_leaves is None else self._blank(backend.xp.int64)

    def grow(self, channels: Array, criterion: Criterion, sample: Sample) -> Grown:
        backend, loops, bins = self._backend, self._loops, self._bins
        batch_size = loops.histogram_slots(bins, channels.shape[1])
        self._splits, self._links = self._blank_tree()
        rows, levels, parents = loops.root(bins, sample.chosen_rows), [range(1)], None
        while True:
            level, depth = levels[-1], len(levels)
            is_last = depth == self._max_depth
            limits = self._limits_at(level, depth, sample.node_draw)
            if len(level) <= batch_size:
                found = loops.histograms(
                    bins, rows, channels, sample.features, level, parents, not is_last
                )
                self._find_splits(found, level, criterion, limits)
                parents = found
            else:
                self._find_splits_in_batches(
                    rows, channels, sample, level, batch_size, criterion, limits
                )
                parents = None
            at_most = self._apply_leaf_budget(level)

            self._make_room(level.stop + 2 * at_most)
            must_count = depth > UNCOUNTED_DEPTH or (2 * at_most > batch_size and not is_last)
            self._links, children = backend.link(
                self._links, self._splits.is_split, level, None if must_count else at_most
            )
            if children:
                levels.append(children)
            grown = Grown(self._splits, self._links, levels)
            if is_last or not children:
                return grown
            rows = loops.partition(bins, rows, goes_left, grown.tree, self._links.parent, children)

    def _find_splits(
        self, histograms: Histograms, nodes: range, criterion: Criterion, limits: Any
    ) -> None:
        backend, operands = self._backend, (criterion.rules, limits)
        best = self._loops.scan(histograms, criterion.score, is_allowed, *operands)
        numbers = None if self._paths is None else self.numbers[nodes.start : nodes.stop]
        self._splits = backend.apply(
            criterion.accept, best, numbers, *operands, out=self._splits, at=nodes.start
        )

    def _find_splits_in_batches(
        self,
        rows: Rows,
        channels: Array,
        sample: Sample,
        level: range,
        batch_size: int,
        criterion: Criterion,
        limits: Any,
    ) -> None:
        """For a level whose histograms don't fit at once, and so can't be kept to subtract from."""
        for start in range(0, len(level), batch_size):
            nodes = level[start : start + batch_size]
            found = self._loops.histograms(
                self._bins, rows, channels, sample.features, nodes, None, False
            )
            self._find_splits(found, nodes, criterion, limits)

    def _limits_at(self, level: range, depth: int, draw: NodeDraw | None) -> Table:
        limits = self._limits
        if self._paths is not None:
            above = limits._replace(paths=self._paths)
            tables = (self._links, self._splits.feature, self._splits.middle, above)
            numbers = self.numbers[level.start : level.stop]
            self._paths = self._backend.apply(
                inherit, numbers, *map(Table, tables), out=self._paths, at=level.start
            )
            limits = limits._replace(paths=self._paths)
        if draw is not None:
            limits = limits._replace(draw=draw._replace(depth=depth, first_node=level.start))
        return Table(limits)

    def _apply_leaf_budget(self, level: range) -> int:
        """Returns the most splits that the level can now have."""
        if self._max_leaves is None:
            return len(level)
        budget, numbers = self._max_leaves - 1, self.numbers[: level.stop]
        self._splits, self._links, self._turns = keep_best(
            self._backend, self._splits, self._links, self._turns, numbers, level, budget
        )
        return min(len(level), budget)

    def _make_room(self, n_nodes: int) -> None:
        xp = self._backend.xp

        def lengthened(array: Array, _: bool) -> Array:
            while array.shape[0] < n_nodes:
                array = xp.concat([array, xp.zeros_like(array)])
            return array

        if n_nodes > self._links.parent.shape[0]:
            arrays = (self._splits, self._links, self._paths, self._turns)
            self._splits, self._links, self._paths, self._turns = map_operands(lengthened, arrays)
            if n_nodes > self.numbers.shape[0]:
                self.numbers = self._count_to(self._links.parent.shape[0])

    def _blank_tree(self) -> tuple[Splits, Links]:
        xp, blank = self._backend.xp, self._blank
        question = Question(blank(xp.uint8), blank(xp.uint8))
        middle = None if self._limits.monotone is None else blank(xp.float64)
        splits = Splits(blank(xp.bool), blank(xp.int32), question, blank(xp.float64), middle)
        return splits, Links(blank(xp.int32), blank(xp.int32))

    def _blank_paths(self) -> Paths | None:
        xp, blank, limits, paths = self._backend.xp, self._blank, self._limits, Paths()
        if limits.monotone is not None:
            paths = paths._replace(lower=blank(xp.float64), upper=blank(xp.float64))
        if limits.memberships is not None:
            groups = tuple(blank(xp.int64) for _ in limits.memberships)
            paths = paths._replace(groups=groups, last_feature=blank(xp.int32))
        return None if limits.monotone is None and limits.memberships is None else paths

    def _blank(self, dtype: Any) -> Array:
        return self._backend.xp.zeros(self._capacity, dtype=dtype, device=self._backend.device)

    def _count_to(self, stop: int) -> Array:
        xp = self._backend.xp
        return xp.arange(stop, dtype=xp.int64, device=self._backend.device)
