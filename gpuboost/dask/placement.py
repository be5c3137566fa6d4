"""Gives each worker a run of consecutive rows: whole partitions of X, and their part of y."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, futures_of, wait

from gpuboost.backend.arrays import to_host
from gpuboost.dask.parts import count_rows, cut, is_frame, overlaps
from gpuboost.data.containers import open_container
from gpuboost.data.dataset import Arguments
from gpuboost.data.pieces import is_dask, spans
from gpuboost.data.vectors import read_vector

WAIT_SECONDS = 30
"""For a cluster's first worker."""


class Held(NamedTuple):
    """An argument's partitions, as futures."""

    partitions: list[Any]
    lengths: list[int]


class Share(NamedTuple):
    """One worker's part of one set."""

    arguments: dict[str, Any]
    first_row: int


def require_workers(client: Client) -> None:
    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError:
        raise RuntimeError("the Dask cluster has no workers to fit on") from None


def hold(client: Client, made: list[Any], given: Arguments, names: Arguments) -> dict[str, Held]:
    """Computes a set on the cluster. An argument that is in memory counts as one partition.

    Here and below, each new future is added to `made`, for the caller to release.
    """
    lazy = {name: value for name, value in given._asdict().items() if is_dask(value)}
    held = {}
    for kind in (True, False):
        # Together, so that a shuffle which they share is made once. Frames and arrays don't mix.
        alike = {name: value for name, value in lazy.items() if is_frame(value) == kind}
        persisted = client.persist(list(alike.values())) if alike else []
        for name, collection in zip(alike, persisted, strict=True):
            futures = sorted(futures_of(collection), key=lambda future: future.key[1:])
            made += futures
            held[name] = Held(futures, _lengths(client, made, futures))
    if "X" not in held:
        n_rows = open_container(given.X, names.X).shape[0]
        table = np.array(given.X, object) if isinstance(given.X, list | tuple) else given.X
        held["X"] = _sent(client, made, table, n_rows)
    if (n_rows := sum(held["X"].lengths)) == 0:
        raise ValueError(f"{names.X} has no rows")
    for name, value, argument in zip(Arguments()[1:], given[1:], names[1:], strict=True):
        if name in held and (length := sum(held[name].lengths)) != n_rows:
            raise ValueError(
                f"{argument} must have one value for each of the {n_rows} rows, but it has {length}"
            )
        if name not in held and value is not None:
            vector = to_host(read_vector(value, n_rows, argument, several=True))
            held[name] = _sent(client, made, vector, n_rows)
    return held


def _sent(client: Client, made: list[Any], value: Any, n_rows: int) -> Held:
    made += client.scatter([value], hash=False)
    return Held(made[-1:], [n_rows])


def _lengths(client: Client, made: list[Any], partitions: list[Any]) -> list[int]:
    """Dask makes a lost worker's partitions again, but with no workers left it waits for ever."""
    counting = client.map(count_rows, partitions)
    made += counting
    while not all(each.done() for each in counting):
        require_workers(client)
        with suppress(TimeoutError):
            wait(counting, timeout=1)
    return client.gather(counting)


def owners(lengths: list[int], n_workers: int) -> list[int]:
    """Each partition's worker: the one whose equal share of the rows holds the middle of it."""
    middles = [(span.start + span.stop) // 2 for span in spans(lengths)]
    return [min(middle * n_workers // sum(lengths), n_workers - 1) for middle in middles]


def share_out(
    client: Client, made: list[Any], held: dict[str, Held], ranks: list[int], n_workers: int
) -> list[Share]:
    """`ranks` has the worker of each partition of X, and never falls."""
    (partitions, lengths), shares, stop = held["X"], [], 0
    for rank in range(n_workers):
        numbers = [n for n, length in enumerate(lengths) if length and ranks[n] == rank]
        start, stop = stop, stop + sum(lengths[n] for n in numbers)
        arguments: dict[str, Any] = {"X": {n: partitions[n] for n in numbers}}
        for name in held.keys() - {"X"}:
            vector = held[name]
            parts = overlaps(vector.lengths, slice(start, stop))
            parts = parts or [(int(np.argmax(vector.lengths)), slice(0))]  # which gives its type
            arguments[name] = [client.submit(cut, vector.partitions[n], rows) for n, rows in parts]
            made += arguments[name]
        shares.append(Share(arguments, start))
    return shares
