"""Takes histograms to the form in which workers add them together, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backend.protocol import BLOCK_ROWS, Cells
from gpuboost_numpy.compiler import helper, loop
from gpuboost_numpy.histograms import N_ROWS, PARENT, PARENT_WIDE, PLAN_SIZE, WIDE, Histograms, Sums
from gpuboost_numpy.running import LANES


@helper()
def _subtract(out: Any, parent: Any, sibling: Any) -> None:
    for k in range(len(out)):
        out[k] = parent[k] - sibling[k]


@helper()
def _copy(out: Any, source: Any) -> None:
    for k in range(len(out)):
        out[k] = source[k]


@loop()
def _finish_and_read(
    sums: Sums, parents: Sums, n_slots: int, size: int, runs: np.ndarray, step: int, out: np.ndarray
) -> None:
    """A slot has `size` sums, of which those in the `runs` are in use."""
    (narrow, wide, plan), filled = sums, 0
    for slot in range(n_slots):
        at, beside = slot * PLAN_SIZE, (slot ^ 1) * PLAN_SIZE
        is_wide = plan[at + N_ROWS] > BLOCK_ROWS
        for run in range(len(runs)):
            start, count = runs[run, 0], runs[run, 1] - runs[run, 0]
            own, own_wide = narrow[slot * size + start :], wide[plan[at + WIDE] * size + start :]
            if plan[at + PARENT] >= 0:
                above = parents.narrow[plan[at + PARENT] * size + start :]
                _subtract(own[:count], above, narrow[(slot ^ 1) * size + start :])
                if is_wide:
                    above_wide = parents.wide[plan[at + PARENT_WIDE] * size + start :]
                    _subtract(
                        own_wide[:count], above_wide, wide[plan[beside + WIDE] * size + start :]
                    )
            if slot % step == 0:
                if is_wide:
                    _copy(out[filled : filled + count], own_wide)
                else:
                    _copy(out[filled : filled + count], own)
                filled += count


@loop()
def _spread(sums: np.ndarray, n_slots: int, size: int, runs: np.ndarray, wide: np.ndarray) -> None:
    taken = 0
    for slot in range(n_slots):
        for run in range(len(runs)):
            _copy(wide[slot * size + runs[run, 0] : slot * size + runs[run, 1]], sums[taken:])
            taken += runs[run, 1] - runs[run, 0]


def read_sums(given: Histograms, cells: Cells, step: int) -> np.ndarray:
    """Finishes the subtractions that a scan would."""
    out = np.empty((len(given.nodes) // step, len(cells.code), given.n_channels), np.int64)
    _finish_and_read(given.sums, given.parents, *_layout(given), step, out.ravel())
    return out


def with_sums(given: Histograms, sums: np.ndarray, buffer: Callable[..., np.ndarray]) -> Histograms:
    """Every node counts as one that is too large for int32."""
    n_slots, size, runs = _layout(given)
    wide = buffer("pooled", n_slots * size + LANES * given.n_channels, np.int64)
    _spread(sums.ravel(), n_slots, size, runs, wide)
    plan = np.full((n_slots, PLAN_SIZE), -1)
    plan[:, N_ROWS], plan[:, WIDE] = BLOCK_ROWS + 1, np.arange(n_slots)
    pooled = Sums(given.sums.narrow, wide, plan.ravel())
    return given._replace(sums=pooled, parents=pooled, keep=False)


def _layout(given: Histograms) -> tuple[int, int, np.ndarray]:
    """The number of slots, their size, and where each feature's sums start and stop in one."""
    offsets = given.bins.offsets * given.n_channels
    return len(given.nodes), int(offsets[-1]), offsets[given.features[:, None] + np.arange(2)]
