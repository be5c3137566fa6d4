"""Sends rows down a forest as it stands, for work that would not repay packing it."""

from functools import cache
from typing import Any

import numpy as np

from gpuboost.backend.protocol import Tree
from gpuboost.backend.tracer import Program
from gpuboost_numpy.compiler import loop
from gpuboost_numpy.formulas import evaluator, pick
from gpuboost_numpy.intrinsics import Strided, keep_scalar, local_array, read
from gpuboost_numpy.team import Team, in_parts

PART_ROWS = 128
ASKED_NODES = 127
WALKS_PER_CALL = 2**25
"""Rows times trees. Between calls, Python can notice Ctrl-C."""


def walk_forest(
    team: Team, compiled: Any, table: np.ndarray, trees: Tree, roots: Any, values: Any, out: Any
) -> None:
    n_rows, n_outputs = len(table), len(out) if out.dtype == np.float64 else 1
    # Copying the rows into columns pays only if there are enough of them, and enough trees.
    n_copied = table.shape[1] * (n_rows >= 8 and table.shape[1] <= 4 * len(roots))
    columns = np.empty(team.n_threads * n_copied * PART_ROWS)
    arguments = (Strided.of(table), n_rows, *trees, roots, len(roots), values, n_outputs)
    step = team.n_threads * max(1, WALKS_PER_CALL // (len(roots) * PART_ROWS))
    n_parts = -(-n_rows // PART_ROWS)
    for first in range(0, n_parts, step):
        # Waking the team is the dear part of a prediction, so it takes more work than in a fit.
        board = team.board(n_rows * len(roots) // 4 * (n_parts > 1))
        count = min(step, n_parts - first)
        compiled(board, count, (first, *arguments, out.ravel(), columns, n_copied))


@cache
def forest_loop(program: Program, adds_values: bool) -> Any:
    """Either adds the leaves' values to flat [output, row], or notes them in flat [row, tree].

    `columns` has room for each thread to copy `n_copied` columns of its rows: all, or none.
    """
    goes_left = evaluator(program)

    @in_parts(program.digest, adds_values)
    def walk_rows(
        part: int,
        thread: int,
        first_part: int,
        table: Strided,
        n_rows: int,
        left_child: Any,
        feature: Any,
        questions: Any,
        roots: Any,
        n_trees: int,
        values: Any,
        n_outputs: int,
        out: Any,
        columns: Any,
        n_copied: int,
    ) -> None:
        start = (first_part + part) * PART_ROWS
        count, reached = (
            min(PART_ROWS, n_rows - start),
            local_array(PART_ROWS, np.int64),
        )
        block, padded = thread * n_copied * PART_ROWS, -(-count // 8) * 8
        for column in range(n_copied):
            for i in range(padded):
                value = read(table, start + min(i, count - 1), column)
                columns[block + column * PART_ROWS + i] = value

        for tree in range(n_trees):
            root, node, end, unfinished = roots[tree], 0, np.int64(1), 0
            for i in range(padded):
                reached[i] = 0
            while node < end:  # as in `walk_loop`, the first splits ask every row
                left = np.int64(left_child[root + node])
                if n_copied and 0 < left < ASKED_NODES:
                    column = block + feature[root + node] * PART_ROWS
                    question, end = pick(questions, root + node), left + 2
                    for i in range(padded):
                        child = (
                            left if goes_left((columns[column + i], question), 0)[0] else left + 1
                        )
                        reached[i] = child if reached[i] == node else reached[i]
                elif left:
                    unfinished = 1
                    break
                node += 1
            while unfinished:
                unfinished = 0
                for i in range(count):
                    at = root + reached[i]
                    value = read(table, start + i, feature[at])
                    step = left_child[at] + 1 - goes_left((value, pick(questions, at)), 0)[0]
                    reached[i] += (step - reached[i]) * (left_child[at] != 0)
                    unfinished |= left_child[root + reached[i]]
                    keep_scalar()
            for i in range(count):
                if adds_values:
                    out[tree % n_outputs * n_rows + start + i] += values[root + reached[i]]
                else:
                    out[(start + i) * n_trees + tree] = reached[i]

    @loop(program.digest, adds_values)
    def walk_all(board: np.ndarray, n_parts: int, arguments: Any) -> None:
        walk_rows(board, n_parts, arguments)

    return walk_all
