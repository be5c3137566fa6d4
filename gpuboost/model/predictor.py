"""Sends raw rows through a forest on a back end."""

from collections.abc import Iterator

from gpuboost.backend.operands import Array, Namespace, map_operands
from gpuboost.backend.protocol import Backend, Tree
from gpuboost.model.forest import Forest


def goes_left(xp: Namespace, value: Array, question: tuple[Array, Array]) -> Array:
    threshold, missing_go_left = question
    return (value <= threshold) | (xp.isnan(value) & missing_go_left)


class Predictor:
    """Scores come as a list, with an array of rows for each output."""

    def __init__(self, backend: Backend, forest: Forest) -> None:
        nodes = forest.nodes
        trees = Tree(nodes.left_child, nodes.feature, (nodes.threshold, nodes.missing_go_left))
        self._backend, self._forest = backend, forest
        self._trees, self._roots, self._values = map_operands(
            lambda array, _: backend.asarray(array), (trees, forest.roots, nodes.value)
        )

    def scores(self, table: Array) -> list[Array]:
        return list(self._backend.xp.unstack(self._add(table, self._roots, self._start(table))))

    def staged_scores(self, table: Array) -> Iterator[list[Array]]:
        xp, step, scores = self._backend.xp, self._forest.n_outputs, self._start(table)
        for first in range(0, self._roots.shape[0], step):
            scores = self._add(table, self._roots[first : first + step], scores)
            yield list(xp.unstack(xp.asarray(scores, copy=True)))

    def leaves(self, table: Array) -> Array:
        """int32 [rows, trees]."""
        return self._backend.find_leaves(table, goes_left, self._trees, self._roots)

    def _start(self, table: Array) -> Array:
        xp, device = self._backend.xp, self._backend.device
        ones = xp.ones(table.shape[0], dtype=xp.float64, device=device)
        return self._backend.asarray(self._forest.baseline)[:, None] * ones

    def _add(self, table: Array, roots: Array, scores: Array) -> Array:
        return self._backend.add_leaf_values(
            table, goes_left, self._trees, roots, self._values, scores
        )
