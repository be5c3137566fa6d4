"""`gpuboost predict`."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.cli.scoring import write_by_row
from gpuboost.cli.targets import output_labels


def run(options: Namespace) -> None:
    write_by_row(options, _predictions)


def _predictions(model: Any, frame: Any) -> list[tuple[str, np.ndarray]]:
    predicted = model.predict(frame)
    if is_classifier(model):
        names = [f"probability_{label}" for label in output_labels(model)]
        return [("prediction", predicted), *zip(names, model.predict_proba(frame).T, strict=True)]
    if predicted.ndim == 1:
        return [("prediction", predicted)]
    names = [f"prediction_{label}" for label in output_labels(model)]
    return list(zip(names, predicted.T, strict=True))
