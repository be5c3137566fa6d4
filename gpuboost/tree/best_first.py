"""`max_leaves`: the tree that best-first growth would give, though it is grown level by level.

Each split found so far has its turn: its position in the order in which best-first growth would
make them. Deeper splits never change the order of earlier ones, and only push them back. So a split
whose turn is past the budget is out for good, and needs no children.
"""

from typing import Any

from gpuboost.backend.operands import Array, Max, Namespace, Sum, Table, identity
from gpuboost.backend.protocol import Backend, Links
from gpuboost.tree.questions import Splits

MAX_LEAVES = 2**14
"""Turns come from comparing pairs of nodes."""


def keep_best(
    backend: Backend,
    splits: Splits,
    links: Links,
    turns: Array,
    nodes: Array,
    level: range,
    budget: int,
) -> tuple[Splits, Links, Array]:
    """Fit the level's splits into `turns`, and unmake all but the first `budget`.

    `nodes` counts from 0 to the level's end.
    """
    tables = Table((splits.is_split, splits.gain, links.parent, turns))
    newest = nodes[level.start :]
    found = backend.reduce_ranges(0, level.start, _first_weaker, newest, tables, budget)
    turns = backend.apply(_gap, found, budget, out=turns, at=level.start)
    tables = Table((splits.is_split, splits.gain, turns))
    ahead = backend.reduce_ranges(
        level.start, level.stop, _comes_before, nodes, tables, level.start
    )
    now = (array[: level.stop] for array in (turns, splits.is_split, links.left_child))
    kept = backend.apply(_take_turn, ahead, *now, budget)
    turns, is_split, left_child = backend.apply(
        identity, kept, out=(turns, splits.is_split, links.left_child)
    )
    return splits._replace(is_split=is_split), links._replace(left_child=left_child), turns


def _first_weaker(
    xp: Namespace, old: Array, node: Array, tables: Any, budget: Array
) -> tuple[Max, Sum]:
    """A new split is made just before the first weaker one that follows its parent, or last."""
    is_split, gain, parent, turn = tables
    follows = turn[old] > turn[xp.maximum(parent[node], 0)]
    is_weaker = is_split[old] & follows & (gain[old] < gain[node])
    earliness = xp.astype(xp.where(is_weaker, budget - turn[old], 0), xp.float64)
    return Max(earliness), Sum(xp.astype(is_split[old], xp.int64))


def _gap(xp: Namespace, found: tuple[Array, Array], budget: Array) -> Array:
    """The turn of the old split that a new one goes before."""
    earliness, n_old = found
    return xp.minimum(budget - xp.astype(earliness, xp.int64), n_old)


def _comes_before(xp: Namespace, new: Array, node: Array, tables: Any, first_new: Array) -> Sum:
    """New splits in one gap go by gain, and then by number."""
    is_split, gain, turn = tables
    wins = (
        (node < first_new) | (gain[new] > gain[node]) | ((gain[new] == gain[node]) & (new < node))
    )
    is_before = (turn[new] < turn[node]) | ((turn[new] == turn[node]) & wins)
    return Sum(xp.astype(is_split[new] & is_before, xp.int64))


def _take_turn(
    xp: Namespace, ahead: Array, turn: Array, is_split: Array, left_child: Array, budget: Array
) -> tuple[Array, Array, Array]:
    is_kept = is_split & (turn + ahead < budget)
    return turn + ahead, is_kept, xp.where(is_kept, left_child, 0)
