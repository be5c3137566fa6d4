"""The forest: every tree's nodes end to end, in host arrays."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


class Nodes(NamedTuple):
    """One entry per node. Each tree numbers its nodes from 0, level by level."""

    left_child: np.ndarray
    """0 for a leaf. The right child is the next node."""
    feature: np.ndarray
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

    def gain_by_feature(self, n_features: int) -> np.ndarray:
        return np.bincount(self.nodes.feature, self.nodes.gain, minlength=n_features)

    def __eq__(self, other: object) -> bool:
        """Equal bit for bit."""
        return isinstance(other, Forest) and self._bytes() == other._bytes()

    def _bytes(self) -> list[bytes]:
        return [array.tobytes() for array in (self.baseline, self.tree_sizes, *self.nodes)]
