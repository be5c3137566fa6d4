"""The whole graph: columns, trees, and what the estimator makes of their scores."""

from math import fsum

import numpy as np
from onnx import ModelProto

from gpuboost.export.columns import Columns, is_input_name
from gpuboost.export.graph import Graph, utf8
from gpuboost.export.trees import sum_trees
from gpuboost.losses.links import Identity, Link, Log, Logit, Rearranged
from gpuboost.model.contents import Contents
from gpuboost.model.forest import Forest


def onnx_model(model: Contents, median_votes: np.ndarray | None) -> ModelProto:
    """With `median_votes`, which are whole numbers, the trees' median stands for their sum."""
    graph, forest = Graph(filter(is_input_name, model.schema.names or ())), model.forest
    columns = Columns(graph, model.schema)
    features, n_outputs = columns.features(forest.features), forest.n_outputs
    widths = (n_outputs,) if n_outputs > 1 else ()
    if median_votes is None:
        scores = sum_trees(graph, features, forest, n_outputs)
    else:
        scores = _median(graph, features, forest, median_votes)
    scores = graph.apply("Add", scores, forest.baseline)

    if isinstance(model.offset, int):
        scores = graph.apply("Add", scores, _as_column(graph, columns.vector(model.offset)))
    elif model.offset is not None:
        offset = graph.input(graph.free_name("offset"), float, *widths)
        scores = graph.apply("Add", scores, offset if widths else _as_column(graph, offset))

    if model.classes is not None:
        _classify(graph, scores, model, _labels(model.classes))
    else:
        predicted = _through_link(graph, scores, model.link)
        predicted = predicted if widths else graph.apply("Squeeze", predicted, [1])
        graph.output("prediction", predicted, float, *widths)
    return graph.model


def _as_column(graph: Graph, vector: str) -> str:
    return graph.apply("Unsqueeze", vector, [1])


def _median(graph: Graph, features: str, forest: Forest, votes: np.ndarray) -> str:
    """The lowest leaf value at which the running votes reach half of all."""
    values, order = graph.sorted_rows(sum_trees(graph, features, forest, len(votes)), len(votes))
    running = graph.apply("CumSum", graph.apply("Gather", votes, order), 1)
    has_reached = graph.apply("GreaterOrEqual", running, (votes.sum() + 1) // 2)
    first = graph.apply("ArgMax", graph.cast(has_reached, np.int32), axis=1)
    return graph.apply("GatherElements", values, first, axis=1)


def _through_link(graph: Graph, scores: str, link: Link) -> str:
    match link:
        case Identity():
            return scores
        case Log():
            return graph.apply("Exp", scores)
        case Rearranged(quantiles):
            rising, _ = graph.sorted_rows(scores, len(quantiles))
            return graph.apply("Gather", rising, np.argsort(np.argsort(quantiles)), axis=1)
    raise ValueError(f"the link {link} has no ONNX form")


def _classify(graph: Graph, scores: str, model: Contents, labels: np.ndarray) -> None:
    factor, n_classes = 1.0, len(labels)
    if isinstance(model.link, Logit):  # unlike 1 - sigmoid, a softmax keeps the small probability
        scores, factor = graph.apply("Mul", scores, [0.0, 1.0]), model.link.factor
    if model.votes is not None:  # AdaBoost's margins, less a constant that softmax ignores
        factor *= n_classes / (fsum(model.votes) or 1.0) / max(1, n_classes - 1) ** 2
    likeliest = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    graph.output("label", graph.apply("Gather", labels, likeliest), labels.dtype)
    probabilities = graph.apply("Softmax", graph.apply("Mul", scores, factor), axis=1)
    graph.output("probabilities", probabilities, float, n_classes)


def _labels(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf" and classes.itemsize <= 8:
        return classes
    if not all(isinstance(label, str) for label in classes):
        raise ValueError(
            f"ONNX has no type for the class label {classes[-1]!r}. "
            "Fit the model on labels that are text, booleans or numbers of up to 64 bits"
        )
    return np.array(utf8(classes, "classes_"), object)
