"""The `Collective` of several workers, over any way of passing messages between two of them."""

import operator
from collections.abc import Callable
from itertools import chain, count
from math import fsum
from typing import Any, Protocol, cast

import numpy as np

from gpuboost.backend.collective import Collective, Value
from gpuboost.backend.protocol import Backend
from gpuboost.dask.shared import SharedBackend


class Post(Protocol):
    """In each exchange, a worker sends any other one message at most."""

    def send(self, receiver: int, exchange: int, value: Any) -> None:
        """Without waiting, or copying: neither side may change the value afterwards."""

    def receive(self, sender: int, exchange: int) -> Any: ...


class Team(Collective):
    is_alone = False

    def __init__(self, rank: int, size: int, post: Post) -> None:
        self.rank, self._size, self._post, self._exchanges = rank, size, post, count()

    def sum(self, value: Value) -> Value:
        return self.reduce(value, operator.add)

    def max(self, value: Value) -> Value:
        return self.reduce(value, np.maximum if isinstance(value, np.ndarray) else max)

    def gather(self, value: Value) -> list[Value]:
        by_rank = self.reduce({self.rank: value}, operator.or_)
        return [by_rank[rank] for rank in range(self._size)]

    def fsum(self, values: list[float]) -> float:
        exact: list[float] = []  # what is left of the total, each time that it is rounded
        while rest := fsum(chain(values, map(operator.neg, exact))):
            exact.append(rest)
        return fsum(chain(*self.gather(exact)))

    def place(self, count: int) -> tuple[int, int]:
        counts = self.gather(count)
        return sum(counts[: self.rank]), sum(counts)

    def share(self, backend: Backend) -> Backend:
        return cast(Backend, SharedBackend(backend, self))

    def reduce(self, value: Value, combine: Callable[[Any, Any], Any]) -> Value:
        """By recursive doubling: of 2**k workers, each sends k messages. Any more pair up first."""
        rank, exchange, post = self.rank, next(self._exchanges), self._post
        n_steps = self._size.bit_length() - 1
        twin = rank ^ 2**n_steps
        if twin < rank:
            post.send(twin, exchange, value)
            return post.receive(twin, exchange)
        if twin < self._size:
            value = combine(value, post.receive(twin, exchange))
        for step in range(n_steps):
            post.send(rank ^ 2**step, exchange, value)
            value = combine(value, post.receive(rank ^ 2**step, exchange))
        if twin < self._size:
            post.send(twin, exchange, value)
        return value
