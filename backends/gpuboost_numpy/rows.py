"""Which rows each node has: the loops that start a tree, number children and hand rows down."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.tracer import Program
from gpuboost_numpy.compiler import loop
from gpuboost_numpy.formulas import evaluator, pick
from gpuboost_numpy.intrinsics import local_array
from gpuboost_numpy.team import in_parts

PIECE_ROWS = 8192
# A piece is a stretch of one node's rows, and has these entries.
NODE, START, STOP, N_LEFT, LEFT_GOES_TO, RIGHT_GOES_TO, PIECE_SIZE = range(7)


class Rows(NamedTuple):
    order: np.ndarray  # row numbers, grouped by node, and rising within each
    bounds: np.ndarray  # flat [node of the level, start or stop] in `order`
    first_node: int
    parent: np.ndarray | None


@loop()
def list_rows(chosen: np.ndarray | None, order: np.ndarray) -> int:
    count = 0
    for row in range(len(order)):
        order[np.uint64(count)] = row
        count += 1 if chosen is None else chosen[row]
    return count


@loop()
def link(left_child: Any, parent: Any, is_split: Any, start: int, stop: int) -> int:
    child = stop
    for node in range(start, stop):
        left_child[node] = child if is_split[node] else 0
        if is_split[node]:
            parent[child] = parent[child + 1] = node
            child += 2
    return child


def room_for_pieces(n_rows: int, n_children: int) -> np.ndarray:
    return np.empty((n_rows // PIECE_ROWS + n_children // 2) * PIECE_SIZE, np.int64)


@in_parts()
def _copy_back(part: int, thread: int, pieces: Any, order: Any, spare: Any) -> None:
    at = part * PIECE_SIZE
    start, stop, n_left = pieces[at + START], pieces[at + STOP], pieces[at + N_LEFT]
    left, right = pieces[at + LEFT_GOES_TO], pieces[at + RIGHT_GOES_TO]
    for i in range(n_left):
        order[left + i] = spare[start + i]
    for i in range(stop - start - n_left):
        order[right + i] = spare[stop - 1 - i]


@cache
def partition_loop(program: Program) -> Any:
    goes_left = evaluator(program)

    @in_parts(program.digest)
    def sort_piece(
        part: int,
        thread: int,
        pieces: Any,
        order: Any,
        spare: Any,
        columns: Any,
        n_rows: int,
        feature: Any,
        questions: Any,
    ) -> None:
        """Left rows go to the front of the piece's place in `spare`, right ones to the back."""
        at = part * PIECE_SIZE
        node, start, stop = pieces[at + NODE], pieces[at + START], pieces[at + STOP]
        column, question = feature[node] * n_rows, pick(questions, node)
        # Three tight loops beat one: the loads all overlap, and the questions vectorize.
        sides = local_array(PIECE_ROWS, np.uint8)
        for i in range(stop - start):
            sides[i] = columns[column + order[start + i]]
        for i in range(stop - start):
            sides[i] = goes_left((sides[i], question), 0)[0]
        front, back = start, stop - 1
        for i in range(stop - start):
            spare[front] = spare[back] = order[start + i]  # one is overwritten later: no branch
            front += sides[i]
            back += sides[i] - 1
        pieces[at + N_LEFT] = front - start

    @loop(program.digest)
    def partition(
        board: np.ndarray,
        order: np.ndarray,
        spare: np.ndarray,
        columns: np.ndarray,
        feature: np.ndarray,
        questions: Any,
        parent: np.ndarray,
        first_parent: int,
        parent_bounds: np.ndarray,
        first_child: int,
        bounds: np.ndarray,
        pieces: np.ndarray,
    ) -> None:
        end = 0
        for pair in range(len(bounds) // 4):
            node = parent[first_child + 2 * pair]
            start = bounds[4 * pair] = parent_bounds[2 * (node - first_parent)]
            stop = bounds[4 * pair + 3] = parent_bounds[2 * (node - first_parent) + 1]
            for first in range(start, stop, PIECE_ROWS):
                pieces[end + NODE], pieces[end + START] = node, first
                pieces[end + STOP] = min(first + PIECE_ROWS, stop)
                end += PIECE_SIZE
        arguments = (pieces, order, spare, columns, len(order), feature, questions)
        sort_piece(board, end // PIECE_SIZE, arguments)

        first = 0
        for pair in range(len(bounds) // 4):
            position = bounds[4 * pair]
            last = first - (position - bounds[4 * pair + 3]) // PIECE_ROWS * PIECE_SIZE
            for at in range(first, last, PIECE_SIZE):
                pieces[at + LEFT_GOES_TO] = position
                position += pieces[at + N_LEFT]
            bounds[4 * pair + 1] = bounds[4 * pair + 2] = position
            for at in range(first, last, PIECE_SIZE):
                pieces[at + RIGHT_GOES_TO] = position
                position += pieces[at + STOP] - pieces[at + START] - pieces[at + N_LEFT]
            first = last
        _copy_back(board, end // PIECE_SIZE, (pieces, order, spare))

    return partition
