"""Fits on a local Dask cluster beside other libraries, a round's traffic, and streaming's peak."""

import argparse
import pickle
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

import cases
from gpuboost import GradientBoostingClassifier
from gpuboost.dask.mailbox import Mailbox
from libraries import BINS, usual_settings
from measure import interleaved, print_table, status

FEATURES, DEPTH, PARTITION_ROWS = 28, 6, 250_000


def gpuboost(rounds: int):
    return GradientBoostingClassifier(**usual_settings(rounds, DEPTH, 1), backend="numpy")


def xgboost(rounds: int):
    from xgboost.dask import DaskXGBClassifier

    return DaskXGBClassifier(**usual_settings(rounds, DEPTH, 1), max_bin=BINS)


def lightgbm(rounds: int):
    from lightgbm import DaskLGBMClassifier

    own = {"num_leaves": 2**DEPTH, "min_child_samples": 1, "max_bin": BINS, "verbose": -1}
    return DaskLGBMClassifier(**usual_settings(rounds, DEPTH, 1), **own)


def on_the_workers(client: Client, X: np.ndarray, y: np.ndarray) -> list:
    """Equal runs of partitions on each, so that no library has to compute or balance them."""
    workers, arrays = sorted(client.nthreads()), []
    n_parts = len(workers) * -(-len(y) // (PARTITION_ROWS * len(workers)))
    for array in (X, y):
        parts = []
        for index, part in enumerate(np.array_split(array, n_parts)):
            worker = workers[index * len(workers) // n_parts]
            future = client.scatter(part, workers=[worker], hash=False)
            parts.append(da.from_delayed(future, part.shape, part.dtype))
        arrays.append(da.concatenate(parts).persist())
    wait(arrays)
    return arrays


def compare(client: Client, options: argparse.Namespace) -> None:
    case = cases.synthetic("binary", options.rows, FEATURES, options.rounds, DEPTH)
    rivals = [make for make in (xgboost, lightgbm) if find_spec(make.__name__)]
    makers = {name: make for make in (gpuboost, *rivals) if (name := make.__name__) in options.only}
    few = on_the_workers(client, case.X[:5000], case.y[:5000])
    for make in makers.values():
        make(2).fit(*few)
    lazy = on_the_workers(client, case.X, case.y)
    jobs = {name: partial(make(case.rounds).fit, *lazy) for name, make in makers.items()}
    alone = gpuboost(case.rounds).set_params(n_jobs=options.workers)
    gpuboost(2).set_params(n_jobs=options.workers).fit(case.X[:5000], case.y[:5000])
    jobs["gpuboost in one process"] = partial(alone.fit, case.X, case.y)
    seconds, models = interleaved(jobs, options.repeats)
    assert models["gpuboost"].forest_ == alone.forest_
    test, _ = on_the_workers(client, case.X_test, case.y_test)
    rows = [
        {
            "library": name,
            "seconds": f"{seconds[name]:.1f}",
            "to gpuboost": f"{seconds[name] / seconds['gpuboost']:.2f}",
            "test log loss": f"{log_loss(case.y_test, model.predict_proba(test).compute()):.5f}",
        }
        for name, model in models.items()
    ]
    print_table(f"{case.name}, on {options.workers} workers of one thread", rows)


def count_messages(dask_worker) -> None:
    send, dask_worker.sent = Mailbox.send, []

    def counted(mailbox, receiver, exchange, value):
        dask_worker.sent.append(len(pickle.dumps(value, protocol=5)))
        send(mailbox, receiver, exchange, value)

    Mailbox.send = counted


def take_counts(dask_worker) -> np.ndarray:
    sent, dask_worker.sent = dask_worker.sent, []
    return np.array([len(sent), sum(sent)])


def traffic(client: Client, options: argparse.Namespace) -> None:
    """A round's is the difference between a short fit and a longer one."""
    client.run(count_messages)
    rows, n_more = [], 10
    for n_rows in (options.rows // 25, options.rows // 5, options.rows):
        case, totals = cases.synthetic("binary", n_rows, FEATURES, 1, DEPTH), []
        lazy = on_the_workers(client, case.X, case.y)
        for rounds in (1, 1 + n_more):
            gpuboost(rounds).fit(*lazy)
            totals.append(min(client.run(take_counts).items())[1])
        each = (totals[1] - totals[0]) / n_more
        rows.append(
            {
                "rows": f"{n_rows:,}",
                "messages a round": f"{each[0]:.1f}",
                "MB a round": f"{each[1] / 1e6:.2f}",
                "MB before the first": f"{(totals[0] - each)[1] / 1e6:.1f}",
            }
        )
    print_table(f"What one of {options.workers} workers sends", rows)


def write_parquet(folder: Path, n_rows: int) -> None:
    for seed, start in enumerate(range(0, n_rows, PARTITION_ROWS)):
        case = cases.synthetic("binary", min(PARTITION_ROWS, n_rows - start), FEATURES, 1, 1, seed)
        frame = pd.DataFrame(case.X).add_prefix("x").assign(y=case.y.astype(bool))
        frame.to_parquet(folder / f"{seed:05}.parquet", use_dictionary=False)


def stream(folder: Path, rounds: int) -> tuple[float, float]:
    """In a new process: the seconds, and the peak of its whole resident set in MB."""
    table, start = dd.read_parquet(folder), time.perf_counter()
    gpuboost(rounds).set_params(n_jobs=None).fit(table.drop(columns="y"), table["y"])
    return time.perf_counter() - start, status("VmHWM") * 1.024  # Linux counts in KiB


def streaming(options: argparse.Namespace) -> None:
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, pool:
        write_parquet(folder := Path(name), options.streamed_rows)
        pool.submit(stream, folder / "00000.parquet", 2).result()  # fills the cache of loops
        seconds, peak = pool.submit(stream, folder, options.rounds).result()
    size = 4e-6 * options.streamed_rows * FEATURES
    row = {"MB as float32": f"{size:.0f}", "peak MB": f"{peak:.0f}", "seconds": f"{seconds:.0f}"}
    print_table(f"Streaming {options.streamed_rows:,} x {FEATURES}, {options.rounds} rounds", [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["compare", "traffic", "streaming"])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--streamed-rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", nargs="+", default=["gpuboost", "xgboost", "lightgbm"])
    options = parser.parse_args()
    if options.part == "streaming":
        return streaming(options)
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its status page's port
    cluster = LocalCluster(n_workers=options.workers, threads_per_worker=1, **local)
    with cluster, Client(cluster) as client:
        (compare if options.part == "compare" else traffic)(client, options)


if __name__ == "__main__":
    main()
