"""The loop that sends the codes of the rows down one tree."""

from functools import cache
from typing import Any

import numpy as np

from gpuboost.backend.tracer import Program
from gpuboost_numpy.compiler import loop
from gpuboost_numpy.formulas import evaluator, pick
from gpuboost_numpy.intrinsics import keep_scalar, local_array
from gpuboost_numpy.team import in_parts

PART_ROWS = 16384
LISTED_ROWS = 1024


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
