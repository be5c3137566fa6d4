"""What the document and the vectors of a model file hold. Every name here is part of the format."""

from typing import Any

import numpy as np

from gpuboost.data.features import Features
from gpuboost.data.schema import Kind, Schema
from gpuboost.losses.links import Identity, Link, Log, Logit, Rearranged, Softmax
from gpuboost.model.contents import Contents
from gpuboost.model.forest import Forest, Nodes
from gpuboost.storage.archive import PLAIN_KINDS, Vectors

NODES = {
    "left_child": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_go_left": np.bool,
    "gain": np.float64,
    "value": np.float64,
    "sum_gradients": np.float64,
    "sum_hessians": np.float64,
}
LINKS = {
    "identity": Identity,
    "log": Log,
    "sorted": Rearranged,
    "logit": Logit,
    "softmax": Softmax,
}
KINDS = {
    "number": Kind.NUMBER,
    "category": Kind.CATEGORY,
    "text": Kind.TEXT,
    "datetime": Kind.DATETIME,
    "zoned_datetime": Kind.ZONED_DATETIME,
    "time": Kind.TIME,
    "duration": Kind.DURATION,
    "missing": Kind.MISSING,
}
FIELDS = {
    "algorithm": str,
    "task": str,
    "offset": int | str | None,
    "parameters": dict,
    "resolved": dict,
    "history": dict,
    "best_score": float | int | None,
    "trained_on": str,
}
"""Those that the document holds just as `Contents` does."""

_NAME_OF = {value: name for name, value in [*LINKS.items(), *KINDS.items()]}


def pack(model: Contents) -> tuple[dict[str, Any], Vectors]:
    forest, schema, lookups = model.forest, model.schema, model.forest.features.lookups
    document = {name: getattr(model, name) for name in FIELDS}
    document["link"] = {"name": _NAME_OF[type(model.link)]}
    if isinstance(model.link, Rearranged):
        document["link"]["quantiles"] = list(model.link.quantiles)
    if isinstance(model.link, Logit):
        document["link"]["factor"] = model.link.factor
    document["names"] = schema.names and list(schema.names)
    document["columns"] = [{"kind": _NAME_OF[kind]} for kind in schema.kinds]
    vectors = {
        "baseline": forest.baseline,
        "tree_sizes": forest.tree_sizes,
        **{f"nodes/{name}": getattr(forest.nodes, name).astype(NODES[name]) for name in NODES},
        "feature_columns": forest.features.column,
        "lookup_sizes": np.array([len(lookup) for lookup in lookups], np.int64),
        "lookups": np.concatenate([np.empty(0, np.float32), *lookups]),
    }
    for position, levels in schema.levels.items():
        column = document["columns"][position]
        column["level_kind"] = _NAME_OF[schema.level_kinds[position]]
        if levels.dtype == object:
            column["levels"] = levels.tolist()
        else:
            vectors[f"levels/{position}"] = levels
    if model.classes is not None and model.classes.dtype.kind in PLAIN_KINDS:
        vectors["classes"] = model.classes
    elif model.classes is not None:
        document["classes"] = model.classes.tolist()
    if model.votes is not None and model.errors is not None:
        vectors |= {"votes": model.votes, "errors": model.errors}
    return document, vectors


def unpack(document: dict[str, Any], vectors: Vectors) -> Contents:
    """Checks each part's type. Whether the parts agree is for `check_contents`."""
    is_adaboost = document["algorithm"] == "adaboost"
    return Contents(
        **{name: _field(document, name, types) for name, types in FIELDS.items()},
        forest=_forest(vectors),
        schema=_schema(document, vectors),
        link=_link(_field(document, "link", dict)),
        classes=_classes(document, vectors) if document["task"] == "classification" else None,
        votes=_vector(vectors, "votes", np.float64) if is_adaboost else None,
        errors=_vector(vectors, "errors", np.float64) if is_adaboost else None,
    )


def _field(record: dict[str, Any], name: str, types: Any) -> Any:
    if not isinstance(value := record[name], types) or isinstance(value, bool):
        raise ValueError(f"its {name} can't be a {type(value).__name__}")
    return value


def _vector(vectors: Vectors, name: str, *dtypes: Any) -> np.ndarray:
    if vectors[name].dtype not in dtypes:
        raise ValueError(f"its {name} can't be of the dtype {vectors[name].dtype}")
    return vectors[name]


def _objects(values: list[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _forest(vectors: Vectors) -> Forest:
    sizes = _vector(vectors, "lookup_sizes", np.int64)
    entries = _vector(vectors, "lookups", np.float32)
    if sizes.min(initial=1) < 1 or sum(sizes.tolist()) != len(entries):
        raise ValueError("its lookups are not of the sizes that it lists")
    lookups = tuple(np.split(entries, np.cumsum(sizes))[:-1])
    return Forest(
        _vector(vectors, "baseline", np.float64),
        _vector(vectors, "tree_sizes", np.int64),
        Nodes(**{name: _vector(vectors, f"nodes/{name}", NODES[name]) for name in NODES}),
        Features(_vector(vectors, "feature_columns", np.int32), lookups),
    )


def _schema(document: dict[str, Any], vectors: Vectors) -> Schema:
    columns, names = _field(document, "columns", list), _field(document, "names", list | None)
    kinds = tuple(KINDS[column["kind"]] for column in columns)
    levels, level_kinds = {}, {}
    for position, column in enumerate(columns):
        if kinds[position] == Kind.CATEGORY:
            level_kinds[position] = KINDS[column["level_kind"]]
            levels[position] = (
                _objects(_field(column, "levels", list))
                if "levels" in column
                else _vector(vectors, f"levels/{position}", bool, np.int64, np.uint64, np.float64)
            )
    return Schema(len(kinds), None if names is None else tuple(names), kinds, levels, level_kinds)


def _link(record: dict[str, Any]) -> Link:
    link = LINKS[record["name"]]
    if link is Rearranged:
        return Rearranged(tuple(_field(record, "quantiles", list)))
    return Logit(_field(record, "factor", float)) if link is Logit else link()


def _classes(document: dict[str, Any], vectors: Vectors) -> np.ndarray:
    if "classes" in vectors:
        return vectors["classes"]
    return _objects(_field(document, "classes", list))
