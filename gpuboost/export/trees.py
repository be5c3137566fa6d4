"""A forest as one TreeEnsemble operator, which numbers splits and leaves apart."""

import numpy as np
from onnx.numpy_helper import from_array

from gpuboost.export.graph import ML, Graph
from gpuboost.model.forest import Forest

MAX_NODES = 80_000_000
"""At about 20 bytes each, they stay within the 2 GiB of an ONNX file."""
BRANCH_LEQ = 0
SPARE_LEAVES = 2
"""Some releases of ONNX Runtime take a root for a leaf if its children have the same number, one
as a split and one as a leaf. With these in front, a tree's leaves start above its second split."""


def sum_trees(graph: Graph, features: str, forest: Forest, n_sums: int) -> str:
    """float64 [rows, n_sums], in which tree t adds to column t % n_sums."""
    if (n_nodes := int(forest.tree_sizes.sum())) > MAX_NODES:
        raise ValueError(f"the model has {n_nodes:,} nodes; an ONNX file's limit is {MAX_NODES:,}")
    # ONNX Runtime finds a lone leaf by its root's number, so it becomes a split with equal leaves.
    is_lone = forest.tree_sizes == 1
    source = np.arange(n_nodes).repeat(np.where(is_lone, 3, 1).repeat(forest.tree_sizes))
    sizes = forest.tree_sizes + 2 * is_lone
    nodes, roots = forest.nodes, np.cumsum(sizes) - sizes
    left_child = nodes.left_child[source]
    left_child[roots] = 1

    is_leaf, tree = left_child == 0, np.arange(len(sizes)).repeat(sizes)
    number = np.where(is_leaf, SPARE_LEAVES + np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    left, splits = (roots[tree] + left_child)[~is_leaf], source[~is_leaf]
    return graph.apply(
        "TreeEnsemble",
        features,
        domain=ML,
        n_targets=n_sums,
        tree_roots=number[roots],
        nodes_modes=from_array(np.full(len(splits), BRANCH_LEQ, np.uint8)),
        nodes_featureids=nodes.feature[splits],
        nodes_splits=from_array(nodes.threshold[splits]),
        nodes_missing_value_tracks_true=nodes.missing_go_left[splits],
        nodes_truenodeids=number[left],
        nodes_trueleafs=is_leaf[left],
        nodes_falsenodeids=number[left + 1],
        nodes_falseleafs=is_leaf[left + 1],
        leaf_targetids=np.pad(tree[is_leaf] % n_sums, (SPARE_LEAVES, 0)),
        leaf_weights=from_array(np.pad(nodes.value[source[is_leaf]], (SPARE_LEAVES, 0))),
    )
