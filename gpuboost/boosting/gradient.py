"""The gradient boosting loop."""

from contextlib import closing

from gpuboost.backend.protocol import Backend
from gpuboost.boosting.collector import Collector
from gpuboost.boosting.monitor import Monitor
from gpuboost.boosting.params import Params
from gpuboost.boosting.scores import ScoredRows
from gpuboost.data.binning import bin_table
from gpuboost.data.dataset import Dataset
from gpuboost.losses.base import Loss
from gpuboost.model.forest import Forest
from gpuboost.tree.derivatives import Derivatives
from gpuboost.tree.grower import Criterion, Grower
from gpuboost.tree.leaves import newton_leaves
from gpuboost.tree.split import Penalties, accept_split, children_score


def boost(
    backend: Backend,
    data: Dataset,
    validation: dict[str, Dataset],
    loss: Loss,
    params: Params,
    monitor: Monitor,
) -> Forest:
    bins, edges = bin_table(backend, data.table, data.weight, params.max_bins, params.random_state)
    baseline = loss.baseline(backend, data)
    training = ScoredRows(backend, data, bins, baseline)
    watched = {
        name: ScoredRows(backend, rows, backend.encode(rows.table, edges)[0], baseline)
        for name, rows in validation.items()
    }
    penalties = Penalties(
        params.reg_lambda, params.reg_alpha, params.reg_gamma, params.min_child_weight
    )
    derivatives, grower = Derivatives(backend), Grower(backend, bins, params.max_depth)
    collector = Collector(backend, edges.thresholds)

    with closing(monitor.rounds()) as rounds:
        for index in rounds:
            for output, operands in enumerate(loss.operands(backend, data, training.scores)):
                derivatives.update(loss.derivatives, operands, data.weight)
                narrow, wide = derivatives.scales
                criterion = Criterion(children_score, accept_split, (penalties, narrow))
                grown = grower.grow(derivatives.channels, criterion)
                sums = derivatives.wide_sums(training.find_leaves(grown), grown.n_nodes)
                leaves = backend.apply(
                    newton_leaves, sums, wide, penalties, loss.max_step, params.learning_rate
                )
                collector.add(grown, leaves)
                training.add(output, leaves.value)
                for rows in watched.values():
                    rows.find_leaves(grown)
                    rows.add(output, leaves.value)
            results = {
                name: {loss.name: loss.mean(backend, rows.data, rows.scores)}
                for name, rows in watched.items()
            }
            monitor.record(index, results)
    return collector.forest(baseline).first_rounds(monitor.kept_rounds)
