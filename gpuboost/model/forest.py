"""The forest: every tree's nodes end to end, in host arrays."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuboost.data.features import Features


class Nodes(NamedTuple):
    """One entry per node. Each tree numbers its nodes from 0, level by level."""

    left_child: np.ndarray
    """0 for a leaf. The right child is the next node."""
    feature: np.ndarray
    """A position in the forest's `features`."""
    threshold: np.ndarray
    """`x <= threshold` goes left."""
    missing_go_left: np.ndarray
    gain: np.ndarray
    value: np.ndarray
    """What a leaf adds to the score, learning rate included."""
    sum_gradients: np.ndarray
    sum_hessians: np.ndarray


@dataclass(frozen=True, eq=False)
class Forest:
    """Each round has one tree for each output, so tree t adds to output t % n_outputs."""

    baseline: np.ndarray
    tree_sizes: np.ndarray
    nodes: Nodes
    features: Features

    @classmethod
    def constant(cls, baseline: list[float], features: Features) -> "Forest":
        dtypes = (np.int32, np.int32, float, bool, float, float, float, float)
        nodes = Nodes._make(np.empty(0, dtype) for dtype in dtypes)
        return cls(np.array(baseline, float), np.empty(0, np.int64), nodes, features)

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def n_rounds(self) -> int:
        return len(self.tree_sizes) // self.n_outputs

    @property
    def roots(self) -> np.ndarray:
        return np.cumsum(self.tree_sizes) - self.tree_sizes

    def first_rounds(self, n_rounds: int) -> "Forest":
        sizes = self.tree_sizes[: n_rounds * self.n_outputs]
        nodes = Nodes(*(array[: sizes.sum()].copy() for array in self.nodes))
        return replace(self, tree_sizes=sizes, nodes=nodes)

    def extended(self, batches: list[tuple[np.ndarray, Nodes]]) -> "Forest":
        """With more trees, given as their sizes and their nodes."""
        sizes, nodes = zip((self.tree_sizes, self.nodes), *batches, strict=True)
        joined = Nodes._make(np.concatenate(arrays) for arrays in zip(*nodes, strict=True))
        return replace(self, tree_sizes=np.concatenate(sizes), nodes=joined)

    def with_features(self, features: Features) -> "Forest":
        """They have more lookups, and may lack a numeric column that no split asks about."""
        old, nodes = self.features, self.nodes
        numeric = np.searchsorted(features.column[: features.n_numeric], self.split_columns)
        looked_up = nodes.feature + (features.n_numeric - old.n_numeric)
        feature = np.where(nodes.feature < old.n_numeric, numeric, looked_up)
        nodes = nodes._replace(feature=np.where(nodes.left_child > 0, feature, 0).astype(np.int32))
        return replace(self, nodes=nodes, features=features)

    @property
    def split_columns(self) -> np.ndarray:
        """By node, the user's column that it asks about. It means nothing for a leaf."""
        return self.features.column[self.nodes.feature]

    def __eq__(self, other: object) -> bool:
        """Equal bit for bit."""
        return isinstance(other, Forest) and self._bytes() == other._bytes()

    def _bytes(self) -> list[bytes]:
        features = (self.features.column, *self.features.lookups)
        return [a.tobytes() for a in (self.baseline, self.tree_sizes, *self.nodes, *features)]
