"""Writes a model of each kind, with inputs and answers, for a format version that has none yet.

Run `PYTHONPATH=tests python tests/saved_models/write.py`. Every later release must open them, so
files that have been released are never written again.
"""

import json
from pathlib import Path

import model_zoo
from gpuboost.storage.archive import VERSION

N_ROWS = 12

folder = Path(__file__).parent / f"v{VERSION}"
folder.mkdir()
X = model_zoo.frame_and_signal(seed=1)[0][:N_ROWS]
X.to_parquet(folder / "inputs.parquet")
for kind in model_zoo.KINDS:
    model, more = model_zoo.fit(kind), model_zoo.offset_for(kind, N_ROWS)
    model.save(folder / f"{kind}.gpb")
    record = {"estimator": type(model).__name__, "arguments": more}
    record["answers"] = model_zoo.answers(model, X, **more)
    (folder / f"{kind}.json").write_text(json.dumps(record, default=lambda a: a.tolist()) + "\n")
