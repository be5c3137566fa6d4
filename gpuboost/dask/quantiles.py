"""`quantile_by` over all workers' rows, found a digit at a time from the top of the values' bits.

Each pass pools, by group and next digit, the weight of the rows that have the digits so far.
"""

import numpy as np

from gpuboost.backend.collective import Collective

SIGN = np.uint64(2**63)
MOST_CELLS = 2**18
"""With more groups the digits are narrower, so that messages stay small."""


def pooled_quantiles(
    collective: Collective,
    groups: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | None,
    n_groups: int,
    fraction: float,
) -> np.ndarray:
    """The lower and the upper value, as [2, groups]."""
    width = next((bits for bits in (8, 4) if n_groups << bits <= MOST_CELLS), 2)
    bits = (values + 0.0).view(np.uint64)
    keys = np.where(bits >= SIGN, ~bits, bits | SIGN)  # in the order of the values
    # A group's two values share one search until their digits part.
    searches, n_searches = groups.astype(np.int64), n_groups
    search_of, found = np.tile(np.arange(n_groups), (2, 1)), np.zeros((2, n_groups), np.uint64)
    for shift in range(64 - width, -1, -width):
        cells = (searches << width) + (keys >> shift & 2**width - 1).view(np.int64)
        totals = np.bincount(cells, weights, n_searches << width)  # exact, being under 2**53
        totals = collective.sum(totals.astype(np.int64)).reshape(n_searches, -1)
        if shift + width == 64:
            share, has_weight = fraction * totals.sum(axis=1), totals.any(axis=1)
            needed = np.stack([np.ceil(share), np.floor(share) + 1]).astype(np.int64)
        is_passed = totals.cumsum(axis=1)[search_of, :-1] < needed[:, :, None]
        digits = is_passed.sum(axis=2)
        needed -= (totals[search_of, :-1] * is_passed).sum(axis=2)
        found = found << width | digits.astype(np.uint64)

        followed, search_of = np.unique((search_of << width) + digits, return_inverse=True)
        renumbered = np.full(totals.size, -1)
        renumbered[followed], n_searches = np.arange(len(followed)), len(followed)
        kept = np.flatnonzero((renumbered >= 0)[cells])
        searches, keys = renumbered[cells[kept]], keys[kept]
        weights = None if weights is None else weights[kept]
    return np.where(has_weight, np.where(found >= SIGN, found ^ SIGN, ~found).view(np.float64), 0.0)
