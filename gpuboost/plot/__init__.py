"""Pictures of a fitted model. Each function draws on `ax`, or on a new figure, and returns it."""

from gpuboost.plot.columns import importances, shap_summary, waterfall
from gpuboost.plot.diagram import tree
from gpuboost.plot.rounds import learning_curve, residuals, row_weights, say_against_error

__all__ = [
    "importances",
    "learning_curve",
    "residuals",
    "row_weights",
    "say_against_error",
    "shap_summary",
    "tree",
    "waterfall",
]
