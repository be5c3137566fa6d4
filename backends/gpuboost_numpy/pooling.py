"""Takes histograms to the form in which workers add them together, and back."""

import numpy as np

from gpuboost.backend.protocol import BLOCK_ROWS, Cells
from gpuboost_numpy.histograms import N_ROWS, PARENT, PARENT_WIDE, PLAN_SIZE, WIDE, Histograms, Sums
from gpuboost_numpy.running import LANES


def read_sums(given: Histograms, cells: Cells) -> np.ndarray:
    """Finishes the subtractions that a scan would."""
    narrow, wide, above, wide_above = (
        _by_slot(given, flat) for flat in (*given.sums[:2], *given.parents[:2])
    )
    plan = given.sums.plan[: len(given.nodes) * PLAN_SIZE].reshape(-1, PLAN_SIZE)
    derived = np.flatnonzero(plan[:, PARENT] >= 0)
    narrow[derived] = above[plan[derived, PARENT]] - narrow[derived ^ 1]
    sums = narrow[: len(plan)].astype(np.int64)
    for slot in np.flatnonzero(plan[:, N_ROWS] > BLOCK_ROWS):
        own = wide[plan[slot, WIDE]]
        if plan[slot, PARENT] >= 0:
            np.subtract(wide_above[plan[slot, PARENT_WIDE]], wide[plan[slot ^ 1, WIDE]], out=own)
        sums[slot] = own
    return sums if len(cells.code) == sums.shape[1] else sums.take(_places(given, cells), axis=1)


def with_sums(given: Histograms, cells: Cells, sums: np.ndarray) -> Histograms:
    """Every node counts as one that is too large for int32."""
    n_slots, n_cells = len(sums), int(given.bins.offsets[-1])
    wide = np.empty((n_slots * n_cells + LANES) * given.n_channels, np.int64)
    places = slice(None) if len(cells.code) == n_cells else _places(given, cells)
    _by_slot(given, wide)[:n_slots, places] = sums
    plan = np.full((n_slots, PLAN_SIZE), -1)
    plan[:, N_ROWS], plan[:, WIDE] = BLOCK_ROWS + 1, np.arange(n_slots)
    pooled = Sums(given.sums.narrow, wide, plan.ravel())
    return given._replace(sums=pooled, parents=pooled, keep=False)


def _by_slot(given: Histograms, flat: np.ndarray) -> np.ndarray:
    n_cells, n_channels = int(given.bins.offsets[-1]), given.n_channels
    return flat[: len(flat) - len(flat) % (n_cells * n_channels)].reshape(-1, n_cells, n_channels)


def _places(given: Histograms, cells: Cells) -> np.ndarray:
    return given.bins.offsets[given.features[cells.position]] + cells.code
