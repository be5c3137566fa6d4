"""The weighted median of a forest's trees, prepared for the CPU."""

from dataclasses import replace

import numpy as np

from gpuboost.backend.selector import open_cpu
from gpuboost.model.forest import Forest
from gpuboost.model.prepared import PreparedForest


class PreparedMedians(PreparedForest):
    """Each tree is an output of its own, whose score is the rank of its leaf's value."""

    def __init__(self, forest: Forest, n_columns: int, whole_votes: np.ndarray) -> None:
        values, ranks = np.unique(forest.nodes.value + 0.0, return_inverse=True)
        nodes = forest.nodes._replace(value=ranks.astype(np.float64))
        super().__init__(
            replace(forest, baseline=np.zeros(forest.n_rounds), nodes=nodes), n_columns
        )
        self._predictions = values + forest.baseline[0]
        self._median_ranks = open_cpu(1).median_ranks(whole_votes, len(values))

    def of_ranks(self, ranks: np.ndarray) -> np.ndarray:
        return self._predictions[self._median_ranks(ranks)]

    def of_row(self, row: np.ndarray) -> np.float64:
        return self.of_ranks(self.row_walk()(row, self.forest.baseline)[:, None])[0]
