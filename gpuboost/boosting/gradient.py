"""The gradient boosting loop."""

from contextlib import closing

from gpuboost.backend.protocol import Backend
from gpuboost.boosting.collector import Collector
from gpuboost.boosting.monitor import Monitor, Results
from gpuboost.boosting.params import Params
from gpuboost.boosting.sampling import Sampler
from gpuboost.boosting.scores import ScoredRows
from gpuboost.boosting.trees import TreeFitter
from gpuboost.data.binning import bin_more_rows, bin_table
from gpuboost.data.dataset import Dataset
from gpuboost.losses.base import Loss
from gpuboost.losses.metrics import Scorer
from gpuboost.model.forest import Forest


def boost(
    backend: Backend,
    data: Dataset,
    validation: dict[str, Dataset],
    loss: Loss,
    scorers: list[Scorer],
    params: Params,
    monitor: Monitor,
    so_far: Forest | None,
) -> Forest:
    """Add rounds to the forest `so_far`, or to the best constant, until the monitor says stop."""
    measures = {
        name: {s.name: s.bind(backend, rows) for s in scorers} for name, rows in validation.items()
    }
    bins, edges = bin_table(backend, data.table, data.weight, params.max_bins, params.random_state)
    baseline = loss.baseline(backend, data)  # in a warm start too: it sets up and checks the loss
    so_far = so_far or Forest.constant(baseline)
    training = ScoredRows(backend, data, bins, so_far)
    watched = {
        name: ScoredRows(backend, rows, bin_more_rows(backend, rows.table, edges), so_far)
        for name, rows in validation.items()
    }
    sampler, fitter = Sampler(backend, data, params), TreeFitter(backend, training, loss, params)
    collector = Collector(backend, edges)

    def measure() -> Results:
        return {
            name: {metric: score(watched[name].scores) for metric, score in metrics.items()}
            for name, metrics in measures.items()
        }

    with closing(monitor.rounds(so_far.n_rounds, measure)) as rounds:
        for index in rounds:
            chosen_rows, weight = sampler.rows(index)
            for output, operands in enumerate(loss.operands(backend, data, training.scores)):
                sample = sampler.for_tree(index * loss.n_outputs + output, chosen_rows)
                grown, leaves = fitter.fit(output, operands, weight, sample, params.rate_of(index))
                collector.add(grown, leaves)
                training.add(output, leaves.value)
                for rows in watched.values():
                    rows.find_leaves(grown)
                    rows.add(output, leaves.value)
    return collector.added_to(so_far).first_rounds(monitor.kept_rounds)
