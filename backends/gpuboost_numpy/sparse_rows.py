"""Sends the rows of sparse bins down a tree, touching only those that part from the zeros.

A row's label is the last node that it entered against the flow, or the root. A table has the node
that each label now stands for, so all the rows that go where the zeros go are moved by one write.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.protocol import SparseCodes, Tree
from gpuboost.backend.tracer import Program
from gpuboost_numpy.compiler import helper, loop
from gpuboost_numpy.formulas import evaluator, pick
from gpuboost_numpy.intrinsics import keep_scalar

FULL_SHARE = 1 / 4
"""A feature with entries in this share of the rows also gets a column of all its codes. One pass
over the rows then serves a whole level, however many such features it asks about."""


class Columns(NamedTuple):
    codes: SparseCodes
    full: np.ndarray  # flat [full feature, row]
    places: np.ndarray  # by feature: where its column starts in `full`, or -1
    is_seen: np.ndarray  # by feature, and false between steps


class Jobs(NamedTuple):
    """The nodes whose rows are added up: the root, or of each pair the one without the zeros."""

    order: np.ndarray  # their rows
    bounds: np.ndarray  # where each job's start in `order`, and where they end
    slots: np.ndarray
    parent_slots: np.ndarray  # -1 for the root


def columns_of(codes: SparseCodes) -> Columns:
    is_full = np.diff(codes.starts) > FULL_SHARE * codes.n_rows
    full = codes.zero_codes[is_full, None].repeat(codes.n_rows, axis=1)
    for column, feature in zip(full, np.flatnonzero(is_full), strict=True):
        own = slice(*codes.starts[feature : feature + 2])
        column[codes.rows[own]] = codes.codes[own]
    places = np.where(is_full, (is_full.cumsum() - 1) * codes.n_rows, -1)
    return Columns(codes, full.ravel(), places, np.zeros_like(is_full))


@cache
def _steps(program: Program) -> tuple[Any, Any]:
    goes_left = evaluator(program)

    @helper(program.digest)
    def child_for(tree: Tree, node: int, code: int) -> int:
        question = pick(tree.question, node)
        return tree.left_child[np.uint32(node)] + 1 - goes_left((code, question), 0)[0]

    @helper(program.digest)
    def step(columns: Columns, tree: Tree, start: int, stop: int, marks: Any) -> int:
        """Move the rows of a level down. Lists those with a new label, and returns their count."""
        (labels, node_of_label, moved), n_moved, asks_full = marks, 0, False
        (left_child, features, _), (codes, full, places, is_seen) = tree, columns
        for first in range(start, stop):
            feature = features[first]
            if left_child[first] == 0 or is_seen[feature]:
                continue
            is_seen[feature], asks_full = True, asks_full or places[feature] >= 0
            zero_code, entries = codes.zero_codes[feature], codes.starts[feature]
            for entry in range(entries, codes.starts[feature + 1] * (places[feature] < 0)):
                row = codes.rows[entry]
                node = node_of_label[labels[row]] if labels[row] >= 0 else stop
                if node < stop and features[node] == feature and left_child[node] != 0:
                    child = child_for(tree, node, codes.codes[entry])
                    if child != child_for(tree, node, zero_code):
                        labels[row], moved[n_moved] = child, row
                        n_moved += 1
        # With no branch, since either way is as likely. What doesn't count reads the first code.
        for row in range(len(labels) * asks_full):
            label = labels[row]
            at = np.uint32(node_of_label[np.uint32(max(label, 0))])
            feature = features[at]
            place, zero_code = places[np.uint32(feature)], codes.zero_codes[np.uint32(feature)]
            counts = (label >= 0) & (at < stop) & (left_child[at] != 0) & (place >= 0)
            child = child_for(tree, at, full[np.uint64((place + row) * counts)])
            parts = counts & (child != child_for(tree, at, zero_code))
            labels[row], moved[np.uint64(n_moved)] = label + (child - label) * parts, row
            n_moved += parts
            keep_scalar()
        for node in range(start, stop):
            is_seen[features[node]] = False
        for label in range(stop):
            node = node_of_label[label]
            if left_child[node] != 0:
                node_of_label[label] = child_for(tree, node, codes.zero_codes[features[node]])
        return n_moved

    return child_for, step


@cache
def partition_loop(program: Program) -> Any:
    child_for, step = _steps(program)

    @loop(program.digest)
    def partition(
        columns: Columns, tree: Tree, start: int, stop: int, marks: Any, jobs: Jobs
    ) -> None:
        (labels, _, moved), (order, bounds, slots, parent_slots) = marks, jobs
        n_moved = step(columns, tree, start, stop, marks)
        for node in range(start, stop):
            if tree.left_child[node] != 0:
                zero_code = columns.codes.zero_codes[tree.feature[node]]
                slot = (child_for(tree, node, zero_code) - stop) ^ 1
                slots[slot >> 1], parent_slots[slot >> 1] = slot, node - start
        for k in range(n_moved):
            bounds[(labels[moved[k]] - stop) >> 1] += 1
        for job in range(len(slots)):
            bounds[job + 1] += bounds[job]
        for k in range(n_moved - 1, -1, -1):
            job = (labels[moved[k]] - stop) >> 1
            bounds[job] -= 1
            order[bounds[job]] = moved[k]

    return partition


@cache
def walk_loop(program: Program) -> Any:
    _, step = _steps(program)

    @loop(program.digest)
    def walk(columns: Columns, tree: Tree, marks: Any) -> None:
        labels, node_of_label, start, stop = marks[0], marks[1], np.int64(0), np.int64(1)
        for row in range(len(labels)):
            labels[row] = 0
        while start < stop:
            step(columns, tree, start, stop, marks)
            level, start = range(start, stop), stop
            for node in level:
                stop = max(stop, tree.left_child[node] + 2) if tree.left_child[node] else stop
        for row in range(len(labels)):
            labels[row] = node_of_label[np.uint32(labels[row])]

    return walk
