"""AdaBoost's split search: weighted Gini impurity, with a channel for each class's weight."""

from typing import Any

from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import Cuts
from gpuboost.tree.constraints import Limits
from gpuboost.tree.questions import ROUND_OFF, Splits, ask


def children_purity(
    xp: Namespace, left: Any, total: Any, node: Array, feature: Array, scale: Array, limits: Limits
) -> Array:
    right = [whole - part for whole, part in zip(total, left, strict=True)]
    return xp.where((sum(left) > 0) & (sum(right) > 0), _purity(left) + _purity(right), 0.0)


def accept_if_purer(xp: Namespace, best: Cuts, node: Array, scale: Array, limits: Limits) -> Splits:
    gain = best.score - _purity(best.total)
    is_split = (best.score > 0) & (gain > ROUND_OFF * best.score)
    question = ask(xp, best, sum(best.left), sum(best.missing), sum(best.total))
    return Splits(is_split, best.feature, question, xp.where(is_split, gain / scale, 0.0))


def _purity(weights: Any) -> Array:
    """The weight less the weighted Gini impurity: Σw² / Σw."""
    return sum(weight * weight for weight in weights) / sum(weights)
