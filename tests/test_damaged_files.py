"""A damaged file is refused with one ValueError, or else holds a model that is safe to use."""

import json
import pickle
import re
import struct
import tracemalloc
from functools import reduce
from io import BytesIO
from operator import getitem
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pytest

from gpuboost import load, use_backend
from gpuboost.storage.archive import MAX_BYTES, VERSION
from model_zoo import KINDS, answers, explained, first_answer, fitted, frame_and_signal, offset_for

ROWS = frame_and_signal(seed=1)[0][:20]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "damaged.gpb"


def parts_of(kind, path):
    """By name, each vector of a good file, and its document as "json"."""
    fitted(kind).save(path)
    with np.load(path) as archive:
        parts = dict(archive)
    return {"json": json.loads(parts.pop("model.json"))} | parts


def write(path, parts, compression=ZIP_STORED):
    with ZipFile(path, "w", compression) as archive:
        for name, part in parts.items():
            if isinstance(part, np.ndarray):
                np.save(buffer := BytesIO(), part)
                part = buffer.getvalue()
            part = part if isinstance(part, bytes) else json.dumps(part)
            archive.writestr("model.json" if name == "json" else f"{name}.npy", part)


def assert_refused(path, reason):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"can't load .*damaged\.gpb: .*{reason}"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


def header_for(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := BytesIO(), header)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("kind", "place", "value", "reason"),
    [
        ("binary", ("json", "version"), VERSION + 1, "upgrade gpuboost"),
        ("binary", ("json", "format"), "other", "not a gpuboost model"),
        ("binary", ("json", "parameters", "new_knob"), 1, "no parameter 'new_knob'"),
        ("binary", ("json", "parameters", "backend"), "abacus", "no back end 'abacus'"),
        ("binary", ("json", "parameters", "n_jobs"), 10**9, "n_jobs"),
        ("binary", ("json", "resolved", "deep"), nested(50), "nested"),
        ("binary", ("json", "resolved"), {}, "got None"),
        ("binary", ("json", "resolved", "learning_rate"), [0.5], "fewer learning rates"),
        ("binary", ("json", "resolved", "reg_lambda"), "auto", "reg_lambda"),
        ("binary", ("json", "resolved", "colsample_bytree"), 7, "colsample_bytree"),
        ("binary", ("json", "resolved", "max_depth"), -1, "max_depth"),
        ("binary", ("json",), b"[" * 100_000, "damaged"),
        ("binary", ("nodes/left_child", 0), 10**6, "child index"),
        ("binary", ("nodes/left_child", 0), -1, "child index"),
        ("binary", ("nodes/left_child", 1), 1, "child index"),
        ("binary", ("nodes/left_child", 2), 3, "child index"),
        ("binary", ("nodes/left_child", slice(2)), [0, 1], "child index"),
        ("binary", ("nodes/feature", 0), 99, "feature index"),
        ("binary", ("nodes/feature", -1), -1, "feature index"),
        ("binary", ("nodes/value", -1), np.nan, "not finite"),
        ("binary", ("nodes/threshold", 0), np.nan, "threshold is NaN"),
        ("binary", ("nodes/feature", 0), 4, "had no values"),
        ("binary", ("nodes/gain",), np.zeros(3), "sizes"),
        ("binary", ("tree_sizes", slice(4)), 2**62, "sizes"),
        ("binary", ("feature_columns", 0), 99, "numeric columns"),
        ("binary", ("feature_columns", -1), 0, "lookups"),
        ("binary", ("lookup_sizes", 0), 2**62, "lookups"),
        ("binary", ("lookups", -1), 0, "lookup does not fit"),
        ("binary", ("levels/2", slice(2)), 5, "level twice"),
        ("binary", ("baseline",), np.zeros(2), "classes"),
        ("binary", ("baseline",), np.zeros(1, np.float32), "dtype"),
        ("binary", ("baseline",), np.zeros((1, 1)), "not a vector"),
        ("binary", ("baseline",), header_for((10**12,)), "size that it declares"),
        ("binary", ("classes",), np.array([print, input]), "plain values"),
        ("binary", ("classes",), np.array([0, 2], np.uint8).view(bool), "not of its type"),
        ("multiclass", ("json", "link"), {"name": "logit", "factor": 1.0}, "classes"),
        ("regression", ("json", "link"), {"name": "softmax"}, "don't go together"),
        ("quantiles", ("json", "link", "quantiles"), [0.1, 0.9], "quantile"),
        ("poisson", ("json", "offset"), 8, "offset"),
        ("poisson", ("json", "offset"), 1, "offset"),
        ("adaboost_regression", ("votes",), np.ones(1), "vote"),
        ("adaboost_regression", ("votes", 0), -1, "vote"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_each_fault_is_named(path, kind, place, value, reason):
    parts = parts_of(kind, path)
    reduce(getitem, place[:-1], parts)[place[-1]] = value
    write(path, parts)
    assert_refused(path, reason)


def test_files_of_other_kinds(path):
    np.savez(arrays := BytesIO(), a=np.zeros(3))
    for data in (b"", b"a,b\n1,2\n", pickle.dumps(fitted("binary")), arrays.getvalue()):
        path.write_bytes(data)
        assert_refused(path, "not a gpuboost model")
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_oversized_files(path):
    parts = parts_of("binary", path)
    data = bytearray(path.read_bytes())
    struct.pack_into("<II", data, data.rindex(b"PK\1\2") + 20, 2**31, 2**31)  # the last's sizes
    path.write_bytes(data)
    assert_refused(path, "claim more bytes")
    write(path, parts | {"json": b" " * 2**24}, ZIP_DEFLATED)
    assert_refused(path, "compressed")
    with path.open("r+b") as file:
        file.truncate(MAX_BYTES + 1)  # sparse, so it takes no room
    assert_refused(path, "the limit is")


def loaded_or_refused(path):
    try:
        return load(path)
    except ValueError as error:
        refusal = str(error)
    assert refusal.startswith(f"can't load {path}: ")
    return None


def test_cut_and_flipped_bytes_never_give_another_model(path):
    rng = np.random.default_rng(0)
    fitted("multiclass").save(path)
    good = path.read_bytes()
    for size in rng.integers(0, len(good), 100):
        path.write_bytes(good[:size])
        assert loaded_or_refused(path) is None
    for _ in range(400):
        data = bytearray(good)
        start = rng.choice([0, good.index(b"PK\1\2")])  # the directory has no checksum
        data[rng.integers(start, len(good))] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        if (model := loaded_or_refused(path)) is not None:
            model.save(path)
            assert path.read_bytes() == good


ODD_VALUES = [None, True, -1, 0, 1, 7, 2**70, 0.5, "", "text", "missing", "argument", "softmax"]
ODD_VALUES += ["category", "adaboost", "ranking", [], [[]], {}, {"$": "float", "parts": ["nan"]}]


def mutate_document(record, rng):
    key = rng.choice(list(record)) if isinstance(record, dict) else rng.integers(len(record))
    if isinstance(record[key], dict | list) and record[key] and rng.random() < 0.8:
        mutate_document(record[key], rng)
    elif rng.random() < 0.2:
        del record[key]
    else:
        record[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]


def mutated_vector(vector, rng):
    at, other = rng.integers(len(vector), size=2)
    match rng.integers(6):
        case 0:
            return np.delete(vector, at)
        case 1:
            return np.append(vector, vector[at])
        case 2:
            return vector.view(np.uint8)
        case 3:
            vector[[at, other]] = vector[[other, at]]
        case 4 if vector.dtype.kind in "if":
            small = [-1, 0, 1, 2, 9]
            vector[at] = rng.choice(small if vector.dtype.kind == "i" else [*small, np.nan, np.inf])
        case _:
            vector.view(np.uint8)[rng.integers(vector.nbytes)] = rng.integers(256)
    return vector


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_well_formed_file_with_changed_parts_is_refused_or_safe(kind, path):
    rng, n_predicted = np.random.default_rng(list(KINDS).index(kind)), 0
    good, more = pickle.dumps(parts_of(kind, path)), offset_for(kind, len(ROWS))
    for _ in range(50):
        parts = pickle.loads(good)
        if rng.random() < 0.4:
            mutate_document(parts["json"], rng)
        else:
            name = rng.choice(list(parts)[1:])
            parts[name] = mutated_vector(parts[name], rng)
        write(path, parts)
        if (model := loaded_or_refused(path)) is None:
            continue
        try:
            with use_backend("portable"):  # where NumPy checks every index
                expected = answers(model, ROWS, **more)
        except ValueError as error:
            if re.search(r"\bX\b|offset", str(error)):  # it is now a model for other input
                continue
            raise
        np.testing.assert_equal(answers(model, ROWS, **more), expected)
        np.testing.assert_equal(first_answer(model, ROWS, **more), expected["predict"][0])
        if (values := explained(model, ROWS, **more)) is not None:
            assert values.shape[-1] == ROWS.shape[1] + 1
        assert model.to_text().count("[0] ") == model.apply(ROWS[:1]).size
        n_predicted += 1
    assert 5 < n_predicted < 45
