"""The shape of a forest, worked out a level at a time for all its trees together."""

import numpy as np


class Layers:
    """Nodes are numbered through the whole forest. Arrays are by node unless they say otherwise."""

    def __init__(self, left_child: np.ndarray, roots: np.ndarray) -> None:
        self.tree = np.arange(len(roots)).repeat(np.diff(roots, append=len(left_child)))
        self.left_child = left = left_child + roots[self.tree]
        self.by_depth: list[np.ndarray] = []
        """The splits of each level."""
        level = roots
        while len(layer := level[left_child[level] > 0]):
            self.by_depth.append(layer)
            level = (left[layer, None] + [0, 1]).ravel()
        self.height = height = np.zeros(len(left_child), np.int64)
        """The most steps from a node to a leaf."""
        for layer in reversed(self.by_depth):
            height[layer] = 1 + np.maximum(height[left[layer]], height[left[layer] + 1])
        self.splits = np.flatnonzero(height)
        """All that a row can reach, in rising order."""
