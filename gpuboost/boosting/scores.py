"""The running scores of a set of rows, which each new tree adds to."""

from gpuboost.backend.operands import Array, Table
from gpuboost.backend.protocol import Backend, Bins
from gpuboost.data.dataset import Dataset
from gpuboost.model.forest import Forest
from gpuboost.model.predictor import Predictor
from gpuboost.tree.grower import Grown
from gpuboost.tree.leaves import add_leaf_value


class ScoredRows:
    def __init__(self, backend: Backend, data: Dataset, bins: Bins, so_far: Forest) -> None:
        self._backend, self.data, self.bins = backend, data, bins
        self.scores = Predictor(backend, so_far).scores(data.table, data.offsets)
        self._leaf: Array = None

    def find_leaves(self, grown: Grown) -> Array:
        self._leaf = grown.find_leaves(self._backend, self.bins)
        return self._leaf

    def add(self, output: int, values: Array) -> None:
        """Add the value of the leaf that `find_leaves` last found for each row."""
        score = self.scores[output]
        self.scores[output] = self._backend.apply(
            add_leaf_value, score, self._leaf, Table(values), out=score
        )
