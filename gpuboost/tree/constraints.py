"""What limits a node's split: monotone and interaction constraints, and its draw of features."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.random import random_bits, top_bits, uniform

GROUPS_PER_WORD = 63


class Paths(NamedTuple):
    """What each node inherits from the splits above it. A part that nothing needs is None."""

    lower: Array = None
    upper: Array = None
    groups: Any = None
    """Words with a bit for each interaction group that has all the features on the path."""
    last_feature: Array = None


class NodeDraw(NamedTuple):
    """Each node gets one of the tree's features for certain, and the others by chance."""

    key: Any
    chance: Any
    features: Any
    n_features: Any
    depth: Any = 0
    first_node: Any = 0


class Limits(NamedTuple):
    """Given to formulas as tables. A constraint that is not in use is None, and costs nothing."""

    monotone: Array = None
    """By feature: 1.0, -1.0 or 0.0."""
    memberships: Any = None
    """By feature, words with a bit for each interaction group that it is in."""
    draw: Any = None
    paths: Any = None


def membership_words(groups: list[list[int]], n_features: int) -> np.ndarray:
    words = np.zeros((-(-len(groups) // GROUPS_PER_WORD), n_features), np.int64)
    for index, features in enumerate(groups):
        words[index // GROUPS_PER_WORD, features] |= 1 << index % GROUPS_PER_WORD
    return words


def is_allowed(xp: Namespace, node: Array, feature: Array, rules: Any, limits: Limits) -> Array:
    allowed = feature >= 0
    if limits.memberships is not None:
        shares_a_group = (node == 0) | (feature == limits.paths.last_feature[node])
        for groups, memberships in zip(limits.paths.groups, limits.memberships, strict=True):
            shares_a_group = shares_a_group | ((groups[node] & memberships[feature]) != 0)
        allowed = allowed & shares_a_group
    if (draw := limits.draw) is not None:
        # By place in the level: nodes' own numbers depend on how many dead slots a back end leaves.
        key = random_bits(xp, draw.key, (draw.depth << 32) + (node - draw.first_node))
        certain = draw.features[(top_bits(key, 31) * draw.n_features) >> 31]
        allowed = allowed & ((feature == certain) | (uniform(xp, key, feature) < draw.chance))
    return allowed


def inherit(
    xp: Namespace, node: Array, links: Any, feature: Array, middle: Array, limits: Limits
) -> Paths:
    """A node's path, from its parent's and its parent's split."""
    parent, is_root, paths = xp.maximum(links.parent[node], 0), node == 0, Paths()
    above = limits.paths
    if limits.monotone is not None:
        lower, upper = above.lower[parent], above.upper[parent]
        direction = limits.monotone[feature[parent]]
        side = xp.where(node == links.left_child[parent], -direction, direction)
        paths = paths._replace(
            lower=xp.where(is_root, -inf, xp.where(side > 0, middle[parent], lower)),
            upper=xp.where(is_root, inf, xp.where(side < 0, middle[parent], upper)),
        )
    if limits.memberships is not None:
        pairs = zip(above.groups, limits.memberships, strict=True)
        groups = (
            xp.where(is_root, -1, had[parent] & member[feature[parent]]) for had, member in pairs
        )
        paths = paths._replace(groups=tuple(groups), last_feature=feature[parent])
    return paths
