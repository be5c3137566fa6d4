"""Follows a fit round by round: validation history, early stopping and the progress bar."""

from collections.abc import Generator

from tqdm.auto import tqdm

History = dict[str, dict[str, list[float]]]
"""By validation set and metric, the value after each round."""


class Monitor:
    def __init__(self, n_rounds: int, patience: int | None, verbose: bool) -> None:
        self._n_rounds, self._patience, self._verbose = n_rounds, patience, verbose
        self.history: History = {}
        self.kept_rounds = 0
        self.kept_score: float | None = None
        self._latest: dict[str, float] = {}

    def rounds(self) -> Generator[int, None, None]:
        """Yield the number of each round to run, from 0. `record` each before the next."""
        bar = tqdm(total=self._n_rounds, unit="round") if self._verbose else None
        try:
            for index in range(self._n_rounds):
                yield index
                if bar is not None:
                    bar.set_postfix(self._latest, refresh=False)
                    bar.update()
                if self._patience is not None and index + 1 - self.kept_rounds >= self._patience:
                    return
        finally:
            if bar is not None:
                bar.close()

    def record(self, index: int, results: dict[str, dict[str, float]]) -> None:
        """Note a round's metrics. The last metric of the last set decides when to stop."""
        score = None
        for name, metrics in results.items():
            for metric, score in metrics.items():
                self.history.setdefault(name, {}).setdefault(metric, []).append(score)
                self._latest[f"{name} {metric}"] = score
        best = self.kept_score
        if self._patience is None or score is None or best is None or score < best:
            self.kept_rounds, self.kept_score = index + 1, score
