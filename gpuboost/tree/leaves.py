"""Leaf values."""

from typing import NamedTuple

from gpuboost.backend.operands import Array, Namespace
from gpuboost.tree.derivatives import Pair
from gpuboost.tree.split import Penalties, shrink


class Leaves(NamedTuple):
    """By node, and zero for those that are not leaves. `value` includes the learning rate."""

    value: Array
    sum_gradients: Array
    sum_hessians: Array


def newton_leaves(
    xp: Namespace, sums: Pair, scale: Pair, penalties: Penalties, max_step: Array, rate: Array
) -> Leaves:
    """w = -G / (H + λ)."""
    g = xp.astype(sums.gradient, xp.float64) / scale.gradient
    h = xp.astype(sums.hessian, xp.float64) / scale.hessian
    pull = shrink(xp, g, penalties.reg_alpha)
    step = xp.where(pull > 0, xp.minimum(pull / (h + penalties.reg_lambda), max_step), 0.0)
    return Leaves(rate * -xp.sign(g) * step, g, h)


def add_leaf_value(xp: Namespace, score: Array, leaf: Array, values: Array) -> Array:
    return score + values[leaf]
