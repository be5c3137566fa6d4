"""Seeded tables for the tests."""

import numpy as np
import pandas as pd

TEXTBOOK_TARGET = np.array([88.0, 76, 56, 73, 77, 57])


def mixed_table(n_rows, n_features=6, seed=0, missing=0.1):
    """Continuous and few-valued columns with missing values, and a signal that uses both."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1::3] = np.round(X[:, 1::3] * 2)
    signal = X[:, 0] * X[:, 1] / 2 + np.sin(2 * X[:, 2]) + X[:, -1] + rng.normal(size=n_rows) / 3
    X[rng.random(X.shape) < missing] = np.nan
    return X, signal


def targets(signal):
    """A target for each kind of task."""
    return {"regression": signal, "binary": signal > 0, "multiclass": np.digitize(signal, [-1, 1])}


def few_valued_table(n_rows, n_features=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 12, (n_rows, n_features)).astype(float)
    signal = (X[:, 0] - 6) * (X[:, 1] > 4) / 3 + np.sin(X[:, 2]) + rng.normal(size=n_rows) / 2
    return X, signal


def shop(n_rows=600, seed=0):
    """A frame with text columns of many and of few levels, and a target."""
    rng = np.random.default_rng(seed)
    town, plan, age = rng.integers(0, 30, n_rows), rng.integers(0, 3, n_rows), rng.random(n_rows)
    frame = pd.DataFrame(
        {
            "town": pd.Series([f"town {k}" for k in town]).mask(rng.random(n_rows) < 0.1),
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, age),
            "plan": np.array(["free", "pro", "team"])[plan],
            "noise": rng.random(n_rows),
        }
    )
    return frame, 2 * np.sin(town) + plan * age * 2 + (plan == 1) + rng.normal(size=n_rows) / 4
