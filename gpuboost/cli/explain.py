"""`gpuboost explain`."""

from argparse import Namespace
from typing import Any

import numpy as np

from gpuboost.cli.scoring import write_by_row
from gpuboost.cli.targets import output_labels


def run(options: Namespace) -> None:
    write_by_row(options, _contributions)


def _contributions(model: Any, frame: Any) -> list[tuple[str, np.ndarray]]:
    values = model.shap_values(frame)
    names = [*(f"shap_{name}" for name in model._schema.names), "baseline"]
    if values.ndim == 3:
        names = [f"{name}_{label}" for label in output_labels(model) for name in names]
    return list(zip(names, values.reshape(len(values), -1).T, strict=True))
