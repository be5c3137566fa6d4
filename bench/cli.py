"""From a CSV file to a saved model, as whole processes, and the memory that `predict` takes.

python bench/cli.py [--rows 1000000] [--threads 2] [--repeats 3]
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from cases import synthetic
from libraries import BINS, usual_settings
from measure import interleaved, print_table

XGBOOST = """
import pandas, xgboost
table = pandas.read_csv("all.csv")
y = table.pop("y")
xgboost.XGBClassifier(**{settings}).fit(table, y).save_model("m.ubj")
"""
# A process of its own, since a child's peak starts from that of the process it was forked from.
USAGE = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)
"""


def python(folder: str, *arguments: str) -> list[float]:
    """CPU seconds, and the peak in MB."""
    output = subprocess.check_output([sys.executable, "-c", USAGE, *arguments], cwd=folder)
    return list(map(float, output.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    case = synthetic("binary", options.rows, 28, rounds=100, depth=6)
    settings = usual_settings(case.rounds, case.depth, options.threads)
    settings |= {"subsample": 1, "colsample_bytree": 1, "colsample_bynode": 1}
    train = ["-m", "gpuboost", "train", "all.csv", "--target", "y", "--out", "m.gpb"]
    train += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    train += ["--backend=numpy", f"--max-bins={BINS}"]
    commands = {
        "gpuboost train --holdout 0": [*train, "--holdout=0"],
        "gpuboost train, with its trial model": train,
        "pandas and XGBoost": ["-c", XGBOOST.format(settings=settings | {"max_bin": BINS})],
    }
    with TemporaryDirectory() as folder:
        table = pl.DataFrame(case.X).with_columns(y=case.y)
        table.write_csv(Path(folder, "all.csv"))
        table[: options.rows // 10].write_csv(Path(folder, "tenth.csv"))
        jobs = {name: partial(python, folder, *each) for name, each in commands.items()}
        for name in ("tenth.csv", "all.csv"):
            predict = ["-m", "gpuboost", "predict", "m.gpb", name, "--out", "p.csv"]
            jobs[f"gpuboost predict {name}"] = partial(python, folder, *predict)
        seconds, usage = interleaved(jobs, options.repeats)
    rows = [
        {
            "": name,
            "seconds": f"{seconds[name]:.2f}",
            "CPU seconds": f"{cpu:.2f}",
            "MB": round(peak),
        }
        for name, (cpu, peak) in usage.items()
    ]
    print_table(case.name, rows)


if __name__ == "__main__":
    main()
