"""The tables that the benchmarks fit."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

TEST_ROWS = 100_000


@dataclass
class Case:
    """`task` is "regression", "binary" or "multiclass"."""

    name: str
    task: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    rounds: int
    depth: int


def signal(n_rows: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal features, and a small random network of up to 20 of them plus an interaction."""
    rng, used = np.random.default_rng(seed), min(n_features, 20)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    hidden = np.tanh(X[:, :used] @ rng.standard_normal((used, 16)) / 2)
    return X, hidden @ rng.standard_normal(16) / 2 + X[:, 0] * X[:, 1]


def synthetic(
    task: str, n_rows: int, n_features: int, rounds: int, depth: int, seed: int = 0
) -> Case:
    X, z = signal(n_rows + TEST_ROWS, n_features, seed)
    y = z + np.random.default_rng(seed + 1).logistic(size=len(z))
    if task != "regression":
        y = np.digitize(y, [0] if task == "binary" else [-2, -0.5, 0.5, 2])
    name = f"{n_rows:,} x {n_features}, {rounds} rounds, depth {depth}"
    return Case(name, task, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], rounds, depth)


def read_frame(folder: Path, name: str) -> pd.DataFrame:
    """A set with its text columns as integer codes, which every library then takes as numbers."""
    frame = pd.read_parquet(folder / f"{name}.parquet")
    for column in frame.select_dtypes(exclude="number"):
        frame[column] = frame[column].astype("category").cat.codes.replace(-1, np.nan)
    return frame


def split_rows(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    order = np.random.default_rng(seed).permutation(n_rows)
    return order[n_rows // 5 :], order[: n_rows // 5]


def real(folder: Path, name: str, task: str) -> Case:
    frame = read_frame(folder, name)
    y, X = frame.pop("target").to_numpy(), frame.to_numpy(np.float32)
    train, test = split_rows(len(y))
    return Case(name, task, X[train], y[train], X[test], y[test], rounds=100, depth=6)


def real_tasks(folder: Path) -> dict[str, str]:
    """By name, the task of each regression or classification set that the folder lists."""
    listed = json.loads((folder / "datasets.json").read_text())
    tasks = {name: entry["task"] for name, entry in listed.items()}
    return {name: t for name, t in tasks.items() if t in ("regression", "binary", "multiclass")}
