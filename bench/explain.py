"""Times `shap_values` beside XGBoost's `pred_contribs`, on models fitted at equal settings."""

import argparse
import sys
from functools import partial

import joblib
import xgboost

import cases
import gpuboost
from libraries import BINS, usual_settings
from measure import interleaved, print_table

SHAPES = ["50000,28,100,6", "50000,28,20,10"]
CALLS = 2000
"""Small batches are timed over about this many rows, or over 50 calls."""


def repeat(n_calls: int, function, X) -> None:
    for _ in range(n_calls):
        function(X)


def compare(case: cases.Case, options: argparse.Namespace) -> list[dict]:
    settings = usual_settings(case.rounds, case.depth, options.threads)
    ours = gpuboost.GradientBoostingRegressor(**settings, max_bins=BINS).fit(case.X, case.y)
    theirs = xgboost.XGBRegressor(**settings, max_bin=BINS).fit(case.X, case.y).get_booster()
    functions = {
        "gpuboost": ours.shap_values,
        "xgboost": lambda X: theirs.predict(
            xgboost.DMatrix(X, nthread=options.threads), pred_contribs=True
        ),
    }
    their_nodes = sum(tree.count("\n") for tree in theirs.get_dump())
    rows = []
    for n_rows in options.rows:
        X, n_calls = case.X_test[:n_rows], min(50, -(-CALLS // n_rows))
        for function in functions.values():
            function(X[:1])
        jobs = {name: partial(repeat, n_calls, function, X) for name, function in functions.items()}
        seconds, _ = interleaved(jobs, options.repeats)
        rows.append(
            {"model": case.name, "rows": f"{n_rows:,}"}
            | {name: f"{value / n_calls * 1e3:.2f}" for name, value in seconds.items()}
            | {"ratio": f"{seconds['xgboost'] / seconds['gpuboost']:.1f}"}
            | {"our nodes over theirs": f"{ours.forest_.tree_sizes.sum() / their_nodes:.2f}"}
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="ROWS,FEATURES,ROUNDS,DEPTH")
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 100, 10_000])
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    print(f"{options.threads} threads, best of {options.repeats}; xgboost {xgboost.__version__}")
    rows = []
    for shape in options.shapes:
        case = cases.synthetic("regression", *map(int, shape.split(",")))
        print(f"{case.name} ...", file=sys.stderr)
        rows += compare(case, options)
    print_table("SHAP values: milliseconds a call, and XGBoost's over ours", rows)


if __name__ == "__main__":
    main()
