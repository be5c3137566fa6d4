"""Sends rows down trees: codes down one, and raw values down a forest."""

import cupy
from numpy import float64, int32, int64, uint8

from gpuboost.backend.operands import Array, Formula
from gpuboost.backend.protocol import Tree
from gpuboost_cupy.binning import MAX_GRID_Y, Bins
from gpuboost_cupy.kernel import rawkernel
from gpuboost_cupy.language import (
    BLOCK_Y,
    GRID_Y,
    In,
    Int64,
    Matrix,
    Out,
    Traced,
    grid_steps,
    quotient,
    rawkernel_helper,
    steps,
    to_int32,
)
from gpuboost_cupy.rows import A_CODE
from gpuboost_cupy.tables import pieces
from gpuboost_cupy.workspace import Workspace

A_VALUE = (float64(0),)


@rawkernel(block=256)
def walk_codes(
    goes_left: Traced,
    left_child: In[int32],
    feature: In[int32],
    codes: In[uint8],
    n_rows: Int64,
    leaf: Out[int32],
) -> None:
    for row in grid_steps(n_rows):
        node = 0
        while left_child[node] != 0:
            is_left = goes_left.run(node, codes[feature[node] * n_rows + row])[0]
            node = left_child[node] + to_int32(not is_left)
        leaf[row] = node


@rawkernel_helper
def leaf_of(
    goes_left: Traced, left_child: In[int32], feature: In[int32], root: int, table: Matrix, row: int
) -> int:
    node = 0
    while left_child[root + node] != 0:
        is_left = goes_left.run(root + node, table.at(row, feature[root + node]))[0]
        node = left_child[root + node] + to_int32(not is_left)
    return node


@rawkernel(block=256)
def find_forest_leaves(
    goes_left: Traced,
    left_child: In[int32],
    feature: In[int32],
    roots: In[int64],
    n_trees: Int64,
    table: Matrix,
    n_rows: Int64,
    first_row: Int64,
    found: Out[int32],
) -> None:
    for cell in grid_steps(n_rows * n_trees):
        row = quotient(cell, n_trees)
        root = roots[cell - row * n_trees]
        found[first_row * n_trees + cell] = leaf_of(
            goes_left, left_child, feature, root, table, row
        )


@rawkernel(block=256)
def add_forest_values(
    goes_left: Traced,
    left_child: In[int32],
    feature: In[int32],
    roots: In[int64],
    n_trees: Int64,
    values: In[float64],
    table: Matrix,
    n_rows: Int64,
    first_row: Int64,
    n_outputs: Int64,
    height: Int64,
    scores: Out[float64],
) -> None:
    """One thread adds all of a score's trees, since the order of addition shows in its bits."""
    for output in steps(BLOCK_Y, n_outputs, GRID_Y):
        for row in grid_steps(n_rows):
            score = scores[output * height + first_row + row]
            for tree in steps(output, n_trees, n_outputs):
                root = roots[tree]
                score += values[root + leaf_of(goes_left, left_child, feature, root, table, row)]
            scores[output * height + first_row + row] = score


def walk(space: Workspace, bins: Bins, goes_left: Formula, tree: Tree) -> Array:
    leaf = space.buffer("leaves", bins.n_rows, int32)[: bins.n_rows]
    walk_codes.launch(
        (space.limits.blocks_for(bins.n_rows, walk_codes.block),),
        space.bind(goes_left, (tree.question,), A_CODE),
        *(tree.left_child, tree.feature, bins.codes, bins.n_rows, leaf),
    )
    return leaf


def find_leaves(
    space: Workspace, table: Array, goes_left: Formula, trees: Tree, roots: Array
) -> Array:
    forest = _forest(space, goes_left, trees, roots)
    found = cupy.empty((table.shape[0], roots.size), int32)
    for first, piece in pieces(table, space.n_threads):
        blocks = space.limits.blocks_for(piece.shape[0] * roots.size, find_forest_leaves.block)
        find_forest_leaves.launch((blocks,), *forest, piece, piece.shape[0], first, found)
    return found


def add_leaf_values(
    space: Workspace,
    table: Array,
    goes_left: Formula,
    trees: Tree,
    roots: Array,
    values: Array,
    scores: Array,
) -> Array:
    forest = _forest(space, goes_left, trees, roots)
    for first, piece in pieces(table, space.n_threads):
        blocks = space.limits.blocks_for(piece.shape[0], add_forest_values.block)
        add_forest_values.launch(
            (blocks, min(scores.shape[0], MAX_GRID_Y)),
            *(*forest, values, piece, piece.shape[0], first, *scores.shape, scores),
        )
    return scores


def _forest(space: Workspace, goes_left: Formula, trees: Tree, roots: Array) -> tuple[object, ...]:
    asks = space.bind(goes_left, (trees.question,), A_VALUE)
    return asks, trees.left_child, trees.feature, roots, roots.size
