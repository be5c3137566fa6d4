"""The one split search: the formulas that a back end's scan runs on every cut of every node.

    gain = ½ [G_L²/(H_L + λ) + G_R²/(H_R + λ) - G²/(H + λ)] - γ

The sums are the narrow integers of `derivatives.py`. The penalties are brought to their units, so
nothing here depends on the scale of the target or the weights.
"""

from typing import Any, NamedTuple

from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import CODES, Cuts
from gpuboost.tree.derivatives import Pair

ROUND_OFF = 2.0**-40
"""A smaller gain, relative to the children's scores, may be round-off in a pure node."""


class Penalties(NamedTuple):
    reg_lambda: Any
    reg_alpha: Any
    reg_gamma: Any
    min_child_weight: Any


class Question(NamedTuple):
    """The codes that go left. Missing is code 0, so `first_left` is 0 or 1."""

    first_left: Array
    last_left: Array


class Splits(NamedTuple):
    is_split: Array
    feature: Array
    question: Question
    gain: Array


def goes_left(xp: Namespace, code: Array, question: Question) -> Array:
    first_left, last_left = question
    return (code >= first_left) & (code <= last_left)


def shrink(xp: Namespace, sum_gradients: Array, reg_alpha: Array) -> Array:
    """|G| after the L1 penalty."""
    excess = xp.abs(sum_gradients) - reg_alpha
    return xp.where(excess > 0, excess, 0.0)


def any_feature(xp: Namespace, node: Array, feature: Array, *operands: Any) -> Array:
    return feature >= 0


def children_score(
    xp: Namespace,
    left: Pair,
    total: Pair,
    node: Array,
    feature: Array,
    given: Penalties,
    scale: Pair,
) -> Array:
    """G_L²/(H_L + λ) + G_R²/(H_R + λ), or 0 for a cut that is not allowed."""
    penalties = _in_units(xp, given, scale)
    (g_left, h_left), (g_total, h_total) = left, total
    g_right, h_right = g_total - g_left, h_total - h_left
    top_left = xp.square(shrink(xp, g_left, penalties.reg_alpha))
    top_right = xp.square(shrink(xp, g_right, penalties.reg_alpha))
    bottom_left, bottom_right = h_left + penalties.reg_lambda, h_right + penalties.reg_lambda
    # Over a common denominator, since one division is the cost of all the rest.
    score = (top_left * bottom_right + top_right * bottom_left) / (bottom_left * bottom_right)
    least = penalties.min_child_weight
    return xp.where((h_left >= least) & (h_right >= least), score, 0.0)


def accept_split(xp: Namespace, best: Cuts, given: Penalties, scale: Pair) -> Splits:
    """Make the best cut a split if its gain is positive."""
    penalties = _in_units(xp, given, scale)
    left, missing, total = Pair(*best.left), Pair(*best.missing), Pair(*best.total)
    top = xp.square(shrink(xp, total.gradient, penalties.reg_alpha))
    gain = 0.5 * (best.score - top / (total.hessian + penalties.reg_lambda)) - penalties.reg_gamma
    is_split = (best.score > 0) & (gain > ROUND_OFF * best.score)
    true_gain = gain / scale.gradient * scale.hessian / scale.gradient
    question = ask(xp, best, left.hessian, missing.hessian, total.hessian)
    return Splits(is_split, best.feature, question, xp.where(is_split, true_gain, 0.0))


def ask(xp: Namespace, best: Cuts, left: Array, missing: Array, total: Array) -> Question:
    """A cut's question, given the weight on its left, of its missing values and in all."""
    # If no value was missing in training, one that is missing later follows the heavier child.
    missing_go_left = best.missing_go_left | ((missing == 0) & (left >= total - left))
    # A split of the missing from the rest must also hold for values higher than this node saw.
    asks_if_missing = ~missing_go_left & (total - left == missing)
    last_left = xp.where(asks_if_missing, CODES - 1, best.last_left)
    return Question(xp.astype(~missing_go_left, xp.uint8), xp.astype(last_left, xp.uint8))


def _in_units(xp: Namespace, given: Penalties, scale: Pair) -> Penalties:
    return Penalties(
        xp.minimum(given.reg_lambda * scale.hessian, 2.0**400),  # its square must be finite
        given.reg_alpha * scale.gradient,
        given.reg_gamma * scale.gradient / scale.hessian * scale.gradient,
        xp.maximum(given.min_child_weight * scale.hessian, 1.0),
    )
