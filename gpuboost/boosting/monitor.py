"""Follows a fit round by round: history, early stopping, callbacks and the progress bar."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

Results = dict[str, dict[str, float]]
"""By validation set and metric."""
History = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Progress:
    """What a callback gets after each round. It stops the fit by returning True."""

    n_rounds: int
    """How many rounds are done."""
    score: float | None
    """The value that early stopping watches: the last metric on the last validation set."""
    history: History
    """`evals_result_` so far."""


class Monitor:
    def __init__(
        self,
        n_rounds: int,
        patience: int | None,
        greater_is_better: bool,
        callbacks: Sequence[Callable[[Progress], Any]],
        verbose: bool,
        history: History,
    ) -> None:
        self._n_rounds, self._patience, self._verbose = n_rounds, patience, verbose
        self._sign, self._callbacks = -1 if greater_is_better else 1, callbacks
        self.history = history
        self.kept_rounds = 0
        self.kept_score: float | None = None

    def rounds(self, n_done: int, measure: Callable[[], Results]) -> Generator[int, None, None]:
        """Yield the index of each round to run, and `measure` the model after it."""
        if n_done:
            self.kept_rounds, self.kept_score = n_done, _watched(measure())
        bar = tqdm(total=self._n_rounds, initial=n_done, unit="round") if self._verbose else None
        try:
            for index in range(n_done, self._n_rounds):
                yield index
                results = measure()
                if bar is not None:
                    shown = {f"{s} {m}": v for s, each in results.items() for m, v in each.items()}
                    bar.set_postfix(shown, refresh=False)
                    bar.update()
                if self._should_stop(index + 1, results):
                    return
        finally:
            if bar is not None:
                bar.close()

    def _should_stop(self, n_done: int, results: Results) -> bool:
        for name, metrics in results.items():
            for metric, value in metrics.items():
                self.history.setdefault(name, {}).setdefault(metric, []).append(value)
        score, best = _watched(results), self.kept_score
        if (
            self._patience is None
            or score is None
            or best is None
            or self._sign * (score - best) < 0
        ):
            self.kept_rounds, self.kept_score = n_done, score
        answers = [callback(Progress(n_done, score, self.history)) for callback in self._callbacks]
        is_stale = self._patience is not None and n_done - self.kept_rounds >= self._patience
        return is_stale or any(answer is True or answer is np.True_ for answer in answers)


def _watched(results: Results) -> float | None:
    values = [value for metrics in results.values() for value in metrics.values()]
    return values[-1] if values else None
