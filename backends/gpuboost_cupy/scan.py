"""Finds each node's best cut in its running sums."""

from functools import cache
from typing import Any

import cupy
import numpy as np
from numpy import float64, int32, int64

from gpuboost.backend.operands import Array, Formula
from gpuboost.backend.protocol import CODES, Cuts
from gpuboost_cupy.histograms import Histograms
from gpuboost_cupy.kernel import rawkernel
from gpuboost_cupy.language import (
    BLOCK_X,
    BLOCK_Y,
    GRID_X,
    LANE,
    LANES,
    N_WARPS,
    WARP,
    Fixed,
    In,
    Int32,
    Out,
    Traced,
    bits_of,
    from_bits,
    local,
    quotient,
    rawkernel_helper,
    steps,
    to_int32,
)
from gpuboost_cupy.rows import rows_in
from gpuboost_cupy.teamwork import warp_max
from gpuboost_cupy.tiles import count_tiles
from gpuboost_cupy.workspace import Workspace

SCANNERS = 512
WARPS = SCANNERS // LANES
PER_FEATURE = 2 * CODES
"""Candidates are numbered by feature, code and side, which is the order that breaks ties."""
AFTER_ALL = 2**62
NODE_AND_FEATURE = (int64(0), int64(0))
MOST_KEPT_RESULTS = 32


@rawkernel_helper
def first_of_best(own_bits: Any, candidate: Any, best_bits: Any) -> Any:
    """The lowest candidate among the lanes that have the best score."""
    return -warp_max(-candidate if own_bits == best_bits else int64(-AFTER_ALL))


@rawkernel(block=SCANNERS)
def score_cuts(
    score: Traced,
    allowed: Traced,
    running: In[int64],
    n_channels: Fixed,
    n_codes: Int32,
    n_places: Int32,
    features: In[int32],
    places: In[int32],
    n_features: Int32,
    bounds: In[int32],
    first_slot: Int32,
    first_node: Int32,
    finalists: Out[int64],
) -> None:
    """A block takes 32 features of a node, and each warp gives its best score and candidate."""
    if rows_in(bounds, first_slot + BLOCK_Y) == 0:
        return
    node = int64(first_node + BLOCK_Y)
    index = BLOCK_X * LANES + LANE
    best = float64(0)
    candidate = int64(0)
    left = local(float64, n_channels)
    total = local(float64, n_channels)
    if index < n_features and allowed.run(0, node, int64(features[index]))[0]:
        plane = int64(n_codes) * n_places
        missing_at = int64(BLOCK_Y) * n_channels * plane + places[index]
        n_sides = 1  # with nothing missing, the second side ties with the first and loses
        for c in range(n_channels):
            total[c] = float64(running[missing_at + (c + 1) * plane - n_places])
            if running[missing_at + c * plane] != 0:
                n_sides = 2

        for code in steps(1 + WARP, n_codes, N_WARPS):
            at = missing_at + int64(code) * n_places
            changed = int64(0)
            for c in range(n_channels):
                changed |= running[at + c * plane] ^ running[at + c * plane - n_places]
            for side in range(n_sides if changed != 0 else 0):
                for c in range(n_channels):
                    missing = running[missing_at + c * plane]
                    left[c] = float64(running[at + c * plane] - (missing if side == 0 else 0))
                value = float64(score.run(0, left, total, node, int64(features[index]))[0])
                if value > best:
                    best = value
                    candidate = int64(index) * PER_FEATURE + 2 * code + side

    best_bits = warp_max(bits_of(best))
    candidate = first_of_best(bits_of(best), candidate, best_bits)
    if LANE == 0:
        finalist = (int64(BLOCK_Y) * GRID_X + BLOCK_X) * N_WARPS + WARP
        finalists[2 * finalist] = best_bits
        finalists[2 * finalist + 1] = candidate


@rawkernel(block=LANES)
def pick_cuts(
    finalists: In[int64],
    per_node: Int32,
    running: In[int64],
    n_channels: Int32,
    n_codes: Int32,
    n_places: Int32,
    features: In[int32],
    places: In[int32],
    bounds: In[int32],
    first_slot: Int32,
    score: Out[float64],
    feature: Out[int32],
    last_left: Out[int32],
    missing_go_left: Out[np.bool_],
    sums: Out[float64],
) -> None:
    """A warp takes a node. `sums` is [left, missing or total; channels; nodes]."""
    node = BLOCK_X
    own_bits = int64(0)
    candidate = int64(0)
    for entry in steps(LANE, per_node if rows_in(bounds, first_slot + node) > 0 else 0, LANES):
        at = 2 * (int64(node) * per_node + entry)
        is_earlier = finalists[at] == own_bits and finalists[at + 1] < candidate
        if finalists[at] > own_bits or is_earlier:
            own_bits = finalists[at]
            candidate = finalists[at + 1]
    best_bits = warp_max(own_bits)
    candidate = first_of_best(own_bits, candidate, best_bits)  # 0 if no score was positive

    index = quotient(candidate, PER_FEATURE)
    code = to_int32(candidate >> 1) & (CODES - 1)
    side = candidate & 1
    if LANE == 0:
        score[node] = from_bits(best_bits)
        feature[node] = features[index] if best_bits > 0 else 0
        last_left[node] = code
        missing_go_left[node] = side == 1
    for c in steps(LANE, n_channels, LANES):
        left = int64(0)
        missing = int64(0)
        total = int64(0)
        if best_bits > 0:
            at = (int64(node) * n_channels + c) * n_codes * n_places + places[index]
            missing = running[at]
            left = running[at + int64(code) * n_places] - (1 - side) * missing
            total = running[at + int64(n_codes - 1) * n_places]
        sums[int64(c) * GRID_X + node] = float64(left)
        sums[int64(n_channels + c) * GRID_X + node] = float64(missing)
        sums[int64(2 * n_channels + c) * GRID_X + node] = float64(total)


def scan(
    space: Workspace, given: Histograms, score: Formula, allowed: Formula, operands: tuple[Any, ...]
) -> Cuts:
    running, _, n_channels, tiles, rows, nodes = given
    n_nodes, n_features, first_slot = (
        len(nodes),
        tiles.features.size,
        nodes.start - rows.level.start,
    )
    n_tiles = count_tiles(n_features)
    finalists = space.buffer("finalists", 2 * n_nodes * n_tiles * WARPS, int64)
    layout = (running, n_channels, tiles.bins.n_codes, tiles.n_places, tiles.features, tiles.places)
    cuts, sums = _results(space, n_nodes, n_channels)
    if n_nodes * n_tiles:
        score_cuts.launch(
            (n_tiles, n_nodes),
            space.bind(score, operands, _score_arguments(n_channels)),
            space.bind(allowed, operands, NODE_AND_FEATURE),
            *(*layout, n_features, rows.bounds, first_slot, nodes.start, finalists),
        )
    if n_nodes:
        arguments = (finalists, n_tiles * WARPS, *layout, rows.bounds, first_slot)
        pick_cuts.launch((n_nodes,), *arguments, *cuts[:4], sums)
    return cuts


@cache
def _score_arguments(n_channels: int) -> tuple[Any, ...]:
    sums = (float64(0),) * n_channels
    return sums, sums, *NODE_AND_FEATURE


def _results(space: Workspace, n_nodes: int, n_channels: int) -> tuple[Cuts, Array]:
    """Kept by size, since making the arrays takes longer than launching the kernels."""
    kept = space.kept.setdefault("cuts", {})
    if (n_nodes, n_channels) not in kept:
        if len(kept) == MOST_KEPT_RESULTS:
            kept.popitem()  # the newest: the first levels' sizes come up in every tree
        sums = cupy.empty((3, n_channels, n_nodes), float64)
        by_node = [cupy.empty(n_nodes, dtype) for dtype in (float64, int32, int32, np.bool_)]
        by_channel = [tuple(sums[part, c] for c in range(n_channels)) for part in range(3)]
        kept[n_nodes, n_channels] = Cuts(*by_node, *by_channel), sums
    return kept[n_nodes, n_channels]
