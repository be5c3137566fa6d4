"""Messages between the long tasks of a fit, carried by the Dask workers' own connections."""

import asyncio
import pickle
from concurrent.futures import Future
from contextlib import suppress
from threading import Condition
from typing import Any, Self

import numpy as np
from distributed.protocol import to_serialize

HANDLER = "gpuboost_deliver"
CLIENT = -1
"""In place of a worker's rank."""
CHECK_SECONDS = 0.25

_OPEN: dict[tuple[str, str], "Mailbox"] = {}
"""By fit and by address, since one process may hold several workers."""


class Abandoned(Exception):
    """The fit has ended elsewhere."""


class Mailbox:
    """One worker's, for one fit. The fit's thread waits on it, and the event loop fills it."""

    def __init__(self, worker: Any, fit: str, addresses: list[str]) -> None:
        self._worker, self._fit, self._addresses = worker, fit, addresses
        self.rank = addresses.index(worker.address)
        self._messages: dict[tuple[int, int], Any] = {}
        self._changed = Condition()
        self._failure: Exception | None = None
        self._task: Any = None
        """Dask's state of the long task, while that runs."""
        self.for_client: asyncio.Queue[Any] = asyncio.Queue()

    @property
    def is_in_use(self) -> bool:
        return self._task is not None

    def __enter__(self) -> Self:
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._task.state == "cancelled":  # the client has died, or given this worker up for lost
            _OPEN.pop((self._fit, self._worker.address), None)
            self._worker.loop.add_callback(remove_handler, self._worker)
        self._task = None

    def send(self, receiver: int, exchange: int, value: Any) -> None:
        # Dask sends an array as it lies, but would turn other values' lists into tuples.
        data = to_serialize(value) if isinstance(value, np.ndarray) else pickle.dumps(value)
        loop = self._worker.loop.asyncio_loop
        if receiver == CLIENT:
            loop.call_soon_threadsafe(self.for_client.put_nowait, data)
            return
        sending = self._send(self._addresses[receiver], exchange, data)
        asyncio.run_coroutine_threadsafe(sending, loop).add_done_callback(self._check_sent)

    def receive(self, sender: int, exchange: int) -> Any:
        with self._changed:
            self.check()
            while (data := self._messages.pop((sender, exchange), None)) is None:
                self._changed.wait(CHECK_SECONDS)
                self.check()
        return data if isinstance(data, np.ndarray) else pickle.loads(data)

    def check(self) -> None:
        """Dask can't interrupt a task, so a task must look to see that it is still wanted."""
        if self._failure is not None:
            raise self._failure
        if self._task.state == "cancelled":
            raise Abandoned

    def put(self, sender: int, exchange: int, data: Any) -> None:
        with self._changed:
            self._messages[sender, exchange] = data
            self._changed.notify()

    def fail(self, failure: Exception) -> None:
        with self._changed:
            self._failure = self._failure or failure
            self._changed.notify()

    async def _send(self, address: str, exchange: int, data: Any) -> None:
        send = getattr(self._worker.rpc(address), HANDLER)
        label = {"fit": self._fit, "to": address, "sender": self.rank, "exchange": exchange}
        try:
            await send(**label, data=data)
        except OSError as error:
            raise ConnectionError(f"the worker {address} was lost during the fit") from error

    def _check_sent(self, sent: Future[None]) -> None:
        if isinstance(error := Abandoned() if sent.cancelled() else sent.exception(), Exception):
            self.fail(error)


def mailbox_of(worker: Any, fit: str) -> Mailbox:
    if (mailbox := _OPEN.get((fit, worker.address))) is None:
        raise Abandoned
    return mailbox


# These run in a worker's event loop.


def open_mailbox(fit: str, addresses: list[str], dask_worker: Any) -> None:
    dask_worker.handlers[HANDLER] = deliver
    _OPEN.setdefault((fit, dask_worker.address), Mailbox(dask_worker, fit, addresses))


def deliver(fit: str, to: str, sender: int, exchange: int, data: Any) -> None:
    if (mailbox := _OPEN.get((fit, to))) is not None:
        mailbox.put(sender, exchange, data)


async def collect(fit: str, dask_worker: Any) -> bytes | None:
    """The next message for the client, if there is one soon."""
    with suppress(TimeoutError, Abandoned):
        return await asyncio.wait_for(mailbox_of(dask_worker, fit).for_client.get(), CHECK_SECONDS)
    return None


async def close_mailbox(fit: str, dask_worker: Any) -> None:
    """Ends the long task, and waits until it has let go of its rows."""
    if (mailbox := _OPEN.pop((fit, dask_worker.address), None)) is not None:
        mailbox.fail(Abandoned())
        while mailbox.is_in_use:
            await asyncio.sleep(0.01)


def remove_handler(dask_worker: Any) -> None:
    if not any(address == dask_worker.address for _, address in list(_OPEN)):
        dask_worker.handlers.pop(HANDLER, None)
