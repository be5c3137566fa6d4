"""Gives a fitted estimator to other runtimes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backend.portable import PortableBackend
from gpuboost.estimators.storage import contents_of
from gpuboost.extras import require

if TYPE_CHECKING:
    from onnx import ModelProto


class ExportMixin:
    def to_onnx(self: Any) -> "ModelProto":
        """The model as an ONNX graph, from raw columns to predictions, in double precision.

        Its input is one matrix if the model was fitted on an array, and one vector for each column
        if on a frame. It gives `label` and `probabilities` for a classifier, or else `prediction`.
        What ONNX can't express raises a ValueError. It needs the `export` extra.
        """
        require("onnx", "export")
        from gpuboost.export.predictions import onnx_model

        model, median_votes = contents_of(self), None
        if (model.algorithm, model.task) == ("adaboost", "regression"):
            median_votes = self._whole_votes(PortableBackend(np, "cpu"), self.n_estimators_)
        return onnx_model(model, median_votes)
