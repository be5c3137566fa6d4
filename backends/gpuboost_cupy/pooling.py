"""Takes histograms to the host form in which workers add them together, and back."""

from math import prod

import cupy
import numpy as np

from gpuboost.backend.protocol import Cells
from gpuboost_cupy.histograms import Histograms


def read_sums(given: Histograms, cells: Cells, step: int) -> np.ndarray:
    shape, first = _shape(given), given.nodes.start - given.rows.level.start
    running = given.running[: prod(shape)].get().reshape(shape)
    starts, stops = given.rows.bounds[2 * first : 2 * (first + shape[0])].get().reshape(-1, 2).T
    running[starts == stops] = 0  # they were never set
    sums = np.moveaxis(np.diff(running[::step], axis=2, prepend=0), 1, 3)
    return sums[:, cells.code, given.tiles.places.get()[cells.position]]


def with_sums(given: Histograms, cells: Cells, sums: np.ndarray) -> Histograms:
    dense = np.zeros(_shape(given), np.int64)
    dense[:, :, cells.code, given.tiles.places.get()[cells.position]] = np.moveaxis(sums, 2, 1)
    # A scan passes over nodes with no rows, and these may have theirs on other workers.
    bounds = cupy.asarray(np.tile(np.array([0, 1], np.int32), len(sums)))
    rows = given.rows._replace(bounds=bounds, level=given.nodes)
    return given._replace(running=cupy.asarray(dense.cumsum(axis=2).ravel()), rows=rows)


def _shape(given: Histograms) -> tuple[int, ...]:
    return len(given.nodes), given.n_channels, given.tiles.bins.n_codes, given.tiles.n_places
