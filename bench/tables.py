"""Times reading and binning a frame with text columns, and fitting sparse matrices."""

import argparse
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import xgboost
from scipy import sparse

from gpuboost import GradientBoostingRegressor
from libraries import usual_settings
from measure import interleaved, memory_rise, print_table

LEVELS = (3, 30, 300, 3000, 100_000)


def frames(n_rows: int) -> tuple[dict, np.ndarray]:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("number")
    for count in LEVELS:
        levels = np.array([f"level {index}" for index in range(count)], object)
        frame[f"text{count}"] = levels[rng.integers(count, size=n_rows)]
    categories = frame.astype({f"text{count}": "category" for count in LEVELS})
    kinds = {"pandas, text": frame, "pandas, categories": categories}
    kinds |= {name.replace("pandas", "Polars"): pl.from_pandas(X) for name, X in kinds.items()}
    return kinds, rng.normal(size=n_rows)


def one_stump(X, y):
    """A whole fit, so it includes the levels' statistics, and a tree that LightGBM is spared."""
    return GradientBoostingRegressor(n_estimators=1, max_depth=1).fit(X, y)


def lightgbm_dataset(X, y):
    text = [f"text{count}" for count in LEVELS]
    if isinstance(X, pl.DataFrame):  # as codes, which is quicker than going through pandas
        X = X.with_columns(pl.col(text).cast(pl.Categorical).to_physical()).to_arrow()
    else:
        X = X.astype(dict.fromkeys(text, "category"))
    return lightgbm.Dataset(X, y, categorical_feature=text, params={"verbose": -1}).construct()


def one_hot(n_rows: int, n_variables: int, n_levels: int):
    rng = np.random.default_rng(0)
    columns = rng.integers(n_levels, size=(n_rows, n_variables)) + n_levels * np.arange(n_variables)
    starts = np.arange(n_rows + 1, dtype=np.int32) * n_variables
    X = sparse.csr_matrix((np.ones(columns.size, np.float32), columns.ravel(), starts))
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=n_rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    (kinds, y), rows = frames(options.rows), []
    for name, X in kinds.items():
        jobs = {"gpuboost": partial(one_stump, X, y), "lightgbm": partial(lightgbm_dataset, X, y)}
        rows.append({"frame": name} | {k: f"{v:.2f}" for k, v in interleaved(jobs, 3)[0].items()})
    print_table(f"Seconds to read and bin {options.rows:,} rows of 10 numbers and 5 texts", rows)

    X, y = one_hot(100_000, 20, 1000)
    settings = usual_settings(100, 6, options.threads)
    ours = GradientBoostingRegressor(**settings)
    jobs = {"gpuboost": partial(ours.fit, X, y)}
    jobs["xgboost"] = partial(xgboost.XGBRegressor(**settings).fit, X, y)
    seconds, _ = interleaved(jobs, 2)
    rows = [
        {"library": name, "seconds": f"{seconds[name]:.2f}", "MB": f"{memory_rise(job):.0f}"}
        for name, job in jobs.items()
    ]
    print_table("20 variables, one-hot coded as 100,000 x 20,000: 100 rounds of depth 6", rows)


if __name__ == "__main__":
    main()
