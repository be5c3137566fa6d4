"""Finds each node's best cut, finishing the histograms that were left to subtraction on the way."""

from functools import cache
from typing import Any

import numpy as np

from gpuboost.backend.protocol import BLOCK_ROWS, Cuts
from gpuboost.backend.tracer import Program
from gpuboost_numpy.compiler import helper, loop
from gpuboost_numpy.formulas import evaluator
from gpuboost_numpy.histograms import N_ROWS, PARENT, PARENT_WIDE, PLAN_SIZE, WIDE, Sums
from gpuboost_numpy.intrinsics import bits_of, from_bits, load_cell, local_array
from gpuboost_numpy.running import LANES, STRIDE, running_sums
from gpuboost_numpy.team import in_parts

# The entries of a find: the best cut among some of a node's features. The sums follow them.
SCORE, FEATURE, CODE, SIDE, SUMS = range(5)


def find_size(n_channels: int) -> int:
    return SUMS + 3 * n_channels


def blank_cuts(n_nodes: int, n_channels: int) -> tuple[Cuts, tuple[np.ndarray, ...]]:
    """The result of a scan, and the same arrays as the loop takes them."""
    sums = np.empty((3, n_channels, n_nodes))
    cut: Any = tuple(np.empty(n_nodes, dtype) for dtype in (np.float64, np.int32, np.int32, bool))
    return Cuts(*cut, *map(tuple, sums)), (*cut, sums.ravel())


@helper()
def pick_best(finds: Any, n_groups: int, n_channels: int, out: Any) -> None:
    """Write the first best of each node's finds into the arrays of `blank_cuts`."""
    best_score, feature, code, side, best_sums = out
    n_slots, record_size = len(best_score), SUMS + 3 * n_channels
    for slot in range(n_slots):
        best = slot * n_groups * record_size
        for find in range(best, best + n_groups * record_size, record_size):
            best = find if finds[find + SCORE] > finds[best + SCORE] else best
        found = finds[best + SCORE] > 0
        best_score[slot] = from_bits(finds[best + SCORE])
        feature[slot] = found * finds[best + FEATURE]
        code[slot], side[slot] = found * finds[best + CODE], found * finds[best + SIDE]
        for k in range(3 * n_channels):
            best_sums[k * n_slots + slot] = found * finds[best + SUMS + k]


@cache
def scan_loop(score_program: Program, allowed_program: Program, n_channels: int) -> Any:
    score, allowed = evaluator(score_program), evaluator(allowed_program)
    variant = (score_program.digest, allowed_program.digest)
    running_size, record_size = n_channels * STRIDE, find_size(n_channels)
    run_up, sums_at = running_sums(n_channels)
    zeros = (0,) * n_channels

    @helper(n_channels)
    def is_zero(running: Any, index: int) -> bool:
        bits = 0
        for channel in range(n_channels):
            bits |= running[channel * STRIDE + index]
        return bits == 0

    @in_parts(*variant)
    def scan_features(
        part: int,
        thread: int,
        n_slots: int,
        first_node: int,
        features: Any,
        n_features: int,
        n_groups: int,
        offsets: Any,
        slot_size: int,
        narrow: Any,
        wide: Any,
        plan: Any,
        parent_narrow: Any,
        parent_wide: Any,
        keep: bool,
        scratch: Any,
        finds: Any,
        operands: Any,
    ) -> None:
        # Siblings are neighbouring parts, so the second finds the first one's cells in the cache.
        pair, rest = part // (2 * n_groups), part % (2 * n_groups)
        slot, group = 2 * pair + rest % 2, rest // 2
        if slot >= n_slots:
            return
        at, node, find = (
            slot * PLAN_SIZE,
            first_node + slot,
            (slot * n_groups + group) * record_size,
        )
        finds[find + SCORE] = best = 0
        if plan[at + N_ROWS] < 2:
            return
        is_wide, parent = plan[at + N_ROWS] > BLOCK_ROWS, plan[at + PARENT]
        running, scores = local_array(running_size, np.int64), local_array(STRIDE, np.int64)
        missing_sums = local_array(n_channels, np.int64)

        for j in range(n_features * group // n_groups, n_features * (group + 1) // n_groups):
            feature = np.int64(features[j])
            is_allowed = allowed((node, feature, operands), 0)[0]
            if not (is_allowed or keep):
                continue
            first, n_codes = offsets[feature] * n_channels, offsets[feature + 1] - offsets[feature]
            cells, start = narrow, slot * slot_size + first
            wide_start = plan[at + WIDE] * slot_size + first
            if parent >= 0 and is_wide:
                above = plan[at + PARENT_WIDE] * slot_size + first
                beside = plan[(slot ^ 1) * PLAN_SIZE + WIDE] * slot_size + first
                for k in range(n_codes * n_channels):
                    wide[wide_start + k] = parent_wide[above + k] - wide[beside + k]
            elif parent >= 0:
                if not keep:
                    cells, start = scratch, thread * STRIDE * n_channels
                above, beside = parent * slot_size + first, (slot ^ 1) * slot_size + first
                for k in range(n_codes * n_channels):
                    cells[start + k] = parent_narrow[above + k] - narrow[beside + k]
            if parent >= 0 and is_wide and keep:
                for k in range(n_codes * n_channels):
                    narrow[start + k] = wide[wide_start + k]
            if not is_allowed:
                continue
            count, n_sides = n_codes - 1, 1
            if is_wide:
                run_up(wide, wide_start + n_channels, count, running)
            else:
                run_up(cells, start + n_channels, count, running)
            for channel in range(n_channels):
                missing_sums[channel] = (
                    wide[wide_start + channel] if is_wide else cells[start + channel]
                )
                n_sides = 2 if missing_sums[channel] else n_sides
            missing = load_cell(missing_sums, 0, n_channels)
            total = sums_at(running, count - 1, missing)

            # An empty code repeats the score before it, so only those at the start need skipping.
            for side in range(n_sides):
                extra, top, n_empty = missing if side else zeros, 0, 0
                while side and n_empty < count and is_zero(running, n_empty):
                    n_empty += 1
                for k in range(0 if n_empty == count else -(-count // LANES) * LANES):
                    left = sums_at(running, k, extra)
                    bits = bits_of(score((left, total, node, feature, operands), 0)[0])
                    scores[k] = bits if k >= n_empty else 0
                    top = max(top, scores[k])
                if top == 0 or top < best or (top == best and finds[find + FEATURE] != feature):
                    continue
                k = 0
                while scores[k] != top:
                    k += 1
                if top > best or k + 1 < finds[find + CODE]:
                    finds[find + SCORE], finds[find + FEATURE], best = top, feature, top
                    finds[find + CODE], finds[find + SIDE] = k + 1, side
                    left = sums_at(running, k, extra)
                    for channel in range(n_channels):
                        finds[find + SUMS + channel] = left[channel]
                        finds[find + SUMS + n_channels + channel] = missing[channel]
                        finds[find + SUMS + 2 * n_channels + channel] = total[channel]

    @loop(*variant)
    def scan(
        board: np.ndarray,
        first_node: int,
        features: np.ndarray,
        n_groups: int,
        offsets: np.ndarray,
        sums: Sums,
        parents: Sums,
        keep: bool,
        scratch: np.ndarray,
        finds: np.ndarray,
        operands: Any,
        out: Any,
    ) -> None:
        n_slots, slot_size = len(out[0]), offsets[len(offsets) - 1] * n_channels
        layout = (n_slots, first_node, features, len(features), n_groups, offsets, slot_size)
        cells = (sums.narrow, sums.wide, sums.plan, parents.narrow, parents.wide, keep, scratch)
        scan_features(board, (n_slots + n_slots % 2) * n_groups, layout + cells + (finds, operands))
        pick_best(finds, n_groups, n_channels, out)

    return scan
