"""Every library with no parameters set, on real tables as they are: test loss and time."""

import argparse
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import cases
from measure import print_table

PREFIXES = {
    "gpuboost": "GradientBoosting",
    "catboost": "CatBoost",
    "xgboost": "XGB",
    "lightgbm": "LGBM",
}
HUNDRED = "gpuboost, 100 rounds"


def model_and_table(library: str, task: str, X: pd.DataFrame):
    """Only what a library needs to take text columns at all, and to keep quiet."""
    name = library.split(",")[0]
    kind = PREFIXES[name] + ("Regressor" if task == "regression" else "Classifier")
    text, settings = list(X.select_dtypes(exclude=["number", "bool"])), {}
    if library == HUNDRED:
        settings = {"n_estimators": 100}
    elif library == "catboost":
        settings = {"cat_features": text, "verbose": False, "allow_writing_files": False}
        X = X.assign(
            **{column: X[column].astype(object).fillna("?").astype(str) for column in text}
        )
    elif library != "gpuboost":
        settings = {"enable_categorical": True} if library == "xgboost" else {"verbose": -1}
        X = X.astype(dict.fromkeys(text, "category"))
    return getattr(import_module(name), kind)(**settings), X


def measure(library: str, task: str, X: pd.DataFrame, y: np.ndarray, seed: int):
    (model, X), (train, test) = model_and_table(library, task, X), cases.split_rows(len(y), seed)
    X_train = X.iloc[train]
    time.sleep(0.1)  # lets the previous library's threads stop spinning
    start = time.perf_counter()
    model.fit(X_train, y[train])
    seconds = time.perf_counter() - start
    if task == "regression":
        return root_mean_squared_error(y[test], model.predict(X.iloc[test])), seconds
    return log_loss(y[test], model.predict_proba(X.iloc[test]), labels=model.classes_), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet files and datasets.json")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2], metavar="SEED")
    parser.add_argument("--libraries", nargs="+", default=[*filter(find_spec, PREFIXES), HUNDRED])
    options = parser.parse_args()

    tasks, losses, times = cases.real_tasks(options.data), {}, {}
    for name in options.sets or tasks:
        X = pd.read_parquet(options.data / f"{name}.parquet")
        y, runs = X.pop("target").to_numpy(), {library: [] for library in options.libraries}
        few = np.random.default_rng(0).permutation(len(y))[:1500]
        measure("gpuboost", tasks[name], X.iloc[few], y[few], 0)  # compiles, or loads from disk
        for seed in options.splits:
            for library, results in runs.items():
                results.append(measure(library, tasks[name], X, y, seed))
                print(name, seed, library, *results[-1], sep="\t", file=sys.stderr)
        label = f"{name} ({len(y):,} x {X.shape[1]})"
        losses[label] = {library: fmean(loss for loss, _ in each) for library, each in runs.items()}
        times[label] = {library: fmean(took for _, took in each) for library, each in runs.items()}

    times["total"] = {key: sum(row[key] for row in times.values()) for key in options.libraries}
    for title, table, form in (("Test RMSE or log loss", losses, ".5g"), ("Seconds", times, ".2f")):
        shown = [
            {"set": name} | {library: format(value, form) for library, value in row.items()}
            for name, row in table.items()
        ]
        print_table(f"{title}, the mean of {len(options.splits)} splits", shown)
    pairs = [("gpuboost", peer) for peer in list(PREFIXES)[1:]] + [(HUNDRED, "lightgbm")]
    for ours, peer in pairs:
        if {ours, peer} <= set(options.libraries):
            ratios = [row[ours] / row[peer] for row in losses.values()]
            print(
                f"\nLoss of {ours} over {peer}: median {median(ratios):.3f}, "
                f"geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}"
            )


if __name__ == "__main__":
    main()
