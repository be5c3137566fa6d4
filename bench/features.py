"""Times and scores each loss and control beside XGBoost and LightGBM, and AdaBoost and the gradient
method beside scikit-learn."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from sklearn import ensemble

import gpuboost
from cases import TEST_ROWS, read_frame, signal, split_rows, synthetic
from libraries import NO_SAMPLING
from measure import interleaved, print_table
from variants import Split, fit, variants

LIBRARIES = ("gpuboost", "xgboost", "lightgbm")
ROUNDS, DEPTH = 100, 6
LAST_DELTA = "huber, at our last δ"
REAL = {
    "california": ["absolute_error", "huber", LAST_DELTA, "quantile", "three quantiles", "gamma"],
    "diamonds": ["absolute_error", "huber", LAST_DELTA, "quantile", "gamma", "tweedie"],
    "injury_claims": ["absolute_error", "huber", LAST_DELTA, "quantile", "gamma", "tweedie"],
    "insteval": ["absolute_error", "poisson"],
    "motor_claims": ["poisson with an offset", "tweedie"],
    "lambdarank": ["lambdarank"],
}


def made_up(target: str, n_rows: int, n_features: int) -> Split:
    X, z = signal(n_rows + TEST_ROWS, n_features, seed=0)
    rng = np.random.default_rng(1)
    noisy, offset = z + rng.logistic(size=len(z)), np.log(rng.uniform(0.1, 2, len(z)))
    y = {
        "number": noisy,
        "pair": np.c_[noisy, np.abs(noisy)],
        "binary": (noisy > 0) * 1,
        "classes": np.digitize(noisy, [-2, -0.5, 0.5, 2]),
        "grades": np.digitize(noisy, [0, 2, 3.5, 5]),
        "positive": rng.gamma(2, np.exp(z / 3)),
        "count": rng.poisson(np.exp(z / 3)),
        "exposed": rng.poisson(np.exp(z / 3 + offset)),
    }[target]
    extra = {"exposed": {"offset": offset}, "grades": {"qid": np.arange(len(z)) // 100}}.get(
        target, {}
    )
    return divided(X, y, extra, slice(n_rows), slice(n_rows, None))


def real(folder: Path, name: str, seed: int) -> Split:
    frame, extra = read_frame(folder, name), {}
    train, test = split_rows(len(frame), seed)
    if "exposure" in frame:
        extra["offset"] = np.log(frame.pop("exposure").to_numpy())
    if "qid" in frame:
        qid = extra["qid"] = frame.pop("qid").to_numpy()
        test = np.isin(qid, split_rows(qid.max() + 1, seed)[1])
        train = ~test
    y = frame.pop("target").to_numpy(float)
    return divided(frame.to_numpy(np.float32), y, extra, train, test)


def divided(X: np.ndarray, y: np.ndarray, extra: dict, train, test) -> Split:
    extras = ({name: values[rows] for name, values in extra.items()} for rows in (train, test))
    return Split(X[train], y[train], X[test], y[test], *extras)


def run(name: str, data: Split, threads: int, repeats: int) -> tuple[dict, dict]:
    """Each library's seconds and test loss."""
    variant = variants(data, with_last_delta=name == LAST_DELTA)[name]
    able = [library for library in LIBRARIES if getattr(variant, library) is not None]
    for library in able:
        fit(library, variant, data, 1, DEPTH, threads)
    jobs = {
        library: partial(fit, library, variant, data, ROUNDS, DEPTH, threads) for library in able
    }
    seconds, predictors = interleaved(jobs, repeats)
    return seconds, {library: variant.metric(predict()) for library, predict in predictors.items()}


def best_rival(values: dict) -> float:
    return min(value for library, value in values.items() if library != "gpuboost")


def speeds(options: argparse.Namespace) -> None:
    rows = []
    for name, variant in variants(made_up("number", 10, options.features)).items():
        if options.only and not any(word in name for word in options.only):
            continue
        print(name, "...", file=sys.stderr)
        data = made_up(variant.target, options.rows, options.features)
        seconds, losses = run(name, data, options.threads, options.repeats)
        row = {"feature": name} | {
            n: f"{seconds[n]:.2f}" if n in seconds else "" for n in LIBRARIES
        }
        row["ratio"] = f"{best_rival(seconds) / seconds['gpuboost']:.2f}"
        rows.append(row | {"test loss to best": f"{losses['gpuboost'] / best_rival(losses):.3f}"})
    print_table(
        f"Seconds at {options.rows:,} x {options.features}, {ROUNDS} rounds, depth {DEPTH}", rows
    )


def accuracy(options: argparse.Namespace) -> None:
    rows = []
    for data_set, names in REAL.items():
        splits = [
            real(options.data, data_set, seed) for seed in range(20 if "lambdarank" in names else 5)
        ]
        for name in names:
            runs = [run(name, split, options.threads, 1)[1] for split in splits]
            losses = {library: np.mean([each[library] for each in runs]) for library in runs[0]}
            row = {"set": data_set, "loss": name} | {
                n: f"{losses[n]:.5g}" if n in losses else "" for n in LIBRARIES
            }
            rows.append(row | {"to best": f"{losses['gpuboost'] / best_rival(losses):.3f}"})
    print_table("Mean test loss over 5 splits (lambdarank: 1 - NDCG@10, over 20)", rows)


def beside_scikit_learn(options: argparse.Namespace) -> None:
    ours = {"n_jobs": options.threads, "backend": "numpy"}
    trees = {"n_estimators": ROUNDS, "max_depth": 3, "learning_rate": 0.1}
    pairs = {
        "AdaBoostClassifier, 200 stumps": (
            "binary",
            gpuboost.AdaBoostClassifier(n_estimators=200, **ours),
            ensemble.AdaBoostClassifier(n_estimators=200),
        ),
        "gradient method, 100 trees of depth 3": (
            "regression",
            gpuboost.GradientBoostingRegressor(
                method="gradient", reg_lambda=0, **trees, **ours, **NO_SAMPLING
            ),
            ensemble.GradientBoostingRegressor(**trees),
        ),
    }
    rows = []
    for name, (task, *models) in pairs.items():
        case = synthetic(task, 100_000, 20, 0, 0)
        models[0].fit(case.X, case.y)
        jobs = {
            n: partial(m.fit, case.X, case.y)
            for n, m in zip(("gpuboost", "scikit-learn"), models, strict=True)
        }
        seconds, fitted = interleaved(jobs, 1)
        row = {"model": name} | {n: f"{value:.2f}" for n, value in seconds.items()}
        row["ratio"] = f"{best_rival(seconds) / seconds['gpuboost']:.0f}"
        rows.append(
            row
            | {f"{n} score": f"{m.score(case.X_test, case.y_test):.4f}" for n, m in fitted.items()}
        )
    print_table("Seconds, and accuracy or R², at 100,000 x 20", rows)


def main() -> None:
    parts = {"speeds": speeds, "scikit-learn": beside_scikit_learn, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, help="the folder of real sets, which accuracy needs")
    parser.add_argument(
        "--only", nargs="+", help="time just the features with these in their names"
    )
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--features", type=int, default=30)
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    for name in options.parts:
        if name != "accuracy" or options.data:
            parts[name](options)


if __name__ == "__main__":
    main()
