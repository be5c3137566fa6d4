"""The loops that send rows down trees: as codes down one tree, or as values down a forest."""

from functools import cache
from typing import Any

import numpy as np

from gpuboost.backend.tracer import Program
from gpuboost_numpy.compiler import loop
from gpuboost_numpy.formulas import evaluator, pick
from gpuboost_numpy.intrinsics import Strided, keep_scalar, local_array, read
from gpuboost_numpy.team import in_parts

PART_ROWS = 16384
LISTED_ROWS = 1024
FOREST_PART_ROWS = 128
ASKED_NODES = 127


@cache
def walk_loop(program: Program) -> Any:
    goes_left = evaluator(program)

    @in_parts(program.digest)
    def walk_rows(
        part: int,
        thread: int,
        columns: Any,
        n_rows: int,
        left_child: Any,
        feature: Any,
        questions: Any,
        n_nodes: int,
        out: Any,
    ) -> None:
        start = part * PART_ROWS
        count, reached = min(PART_ROWS, n_rows - start), local_array(PART_ROWS, np.uint8)
        for i in range(count):
            reached[i] = 0
        # While nodes' numbers fit a byte, it is quicker to ask every row at every split, since
        # that takes 32 or 64 rows an instruction.
        for node in range(min(n_nodes, 256)):
            if 0 < left_child[node] < 255:
                here, left = np.uint8(node), np.uint8(left_child[node])
                right = np.uint8(left + 1)
                column, question = feature[node] * n_rows + start, pick(questions, node)
                for i in range(count):
                    child = left if goes_left((columns[column + i], question), 0)[0] else right
                    reached[i] = child if reached[i] == here else reached[i]
        for i in range(count):
            out[start + i] = reached[i]
        if n_nodes <= 255:
            return
        # The rest of the way, step by step, with a list of the rows that are not yet in a leaf.
        moving = local_array(LISTED_ROWS, np.int32)
        for first in range(start, start + count, LISTED_ROWS):
            n_moving = 0
            for row in range(first, min(first + LISTED_ROWS, n_rows)):
                moving[n_moving] = row
                n_moving += left_child[out[row]] != 0
            while n_moving:
                n_before, n_moving = n_moving, 0
                for i in range(n_before):
                    row = moving[i]
                    at = out[row]
                    code = columns[feature[at] * n_rows + row]
                    out[row] = left_child[at] + 1 - goes_left((code, pick(questions, at)), 0)[0]
                    keep_scalar()
                for i in range(n_before):
                    row = moving[n_moving] = moving[i]
                    n_moving += left_child[out[row]] != 0

    @loop(program.digest)
    def walk(board: np.ndarray, n_parts: int, arguments: Any) -> None:
        walk_rows(board, n_parts, arguments)

    return walk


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
        start = (first_part + part) * FOREST_PART_ROWS
        count, reached = (
            min(FOREST_PART_ROWS, n_rows - start),
            local_array(FOREST_PART_ROWS, np.int64),
        )
        block, padded = thread * n_copied * FOREST_PART_ROWS, -(-count // 8) * 8
        for column in range(n_copied):
            for i in range(padded):
                value = read(table, start + min(i, count - 1), column)
                columns[block + column * FOREST_PART_ROWS + i] = value

        for tree in range(n_trees):
            root, node, end, unfinished = roots[tree], 0, np.int64(1), 0
            for i in range(padded):
                reached[i] = 0
            while node < end:  # as in `walk_loop`, the first splits ask every row
                left = np.int64(left_child[root + node])
                if n_copied and 0 < left < ASKED_NODES:
                    column = block + feature[root + node] * FOREST_PART_ROWS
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
    def walk_forest(board: np.ndarray, n_parts: int, arguments: Any) -> None:
        walk_rows(board, n_parts, arguments)

    return walk_forest
