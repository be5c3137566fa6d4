"""Every container gives the same table, and a value means at predict what it meant at fit."""

import datetime as dt
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from gpuboost.backend.arrays import place_of, to_host
from gpuboost.data import frames
from gpuboost.data.dataset import Arguments, read_rows
from gpuboost.data.table import Reading, read_table
from gpuboost.data.vectors import read_numbers
from gpuboost.estimators.offsets import offset_from_column

NAN = np.nan
SETTINGS = {"n_estimators": 5, "learning_rate": 0.5, "max_depth": 3}


def regressor(**more):
    return GradientBoostingRegressor(**SETTINGS | more)


def table_of(column):
    """A table whose one column is called "c", if it has names."""
    if isinstance(column, list):
        return [[value] for value in column]
    if isinstance(column, np.ndarray):
        return column[:, None]
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.table({"c": column})
    return (pl if isinstance(column, pl.Series) else pd).DataFrame({"c": column})


def learn(column, **how):
    table, schema = read_table(table_of(column), reading=Reading(**how))
    return table[:, 0], schema


def read_with(schema, column):
    return learn(column, schema=schema, learns=False)[0]


RNG = np.random.default_rng(0)
COLUMNS = {
    "size": [None if size > 1.5 else size for size in RNG.normal(size=300).tolist()],
    "count": RNG.choice([None, 1, 5, 9], 300).tolist(),
    "flag": RNG.choice([None, True, False], 300).tolist(),
    "colour": RNG.choice([None, "red", "", "blé", "青"], 300).tolist(),
    "when": [dt.datetime(2024, 1, 1) + dt.timedelta(hours=h) for h in RNG.random(300) * 99],
    "wait": [dt.timedelta(seconds=s) for s in RNG.random(300)],
}
ROWS = [list(row) for row in zip(*COLUMNS.values(), strict=True)]
FRAME = pd.DataFrame(COLUMNS)
Y = (
    FRAME["size"].fillna(2)
    + FRAME["count"].fillna(3) / 4
    + FRAME["flag"].eq(True)
    + 2 * FRAME["colour"].eq("red")
    + FRAME["when"].dt.day
    + FRAME["wait"].dt.total_seconds()
).to_numpy(float)
BACKWARDS = ["unused", "青", "red", "blé", ""]

CONTAINERS = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "nullable": lambda: FRAME.convert_dtypes().astype({"colour": "string[python]"}),
    "arrow-backed": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "category": lambda: FRAME.astype({"colour": pd.CategoricalDtype(BACKWARDS)}),
    "sparse columns": lambda: FRAME.astype({"size": "Sparse[float]", "count": "Sparse[float]"}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars enum": lambda: pl.DataFrame(COLUMNS).cast({"colour": pl.Enum(BACKWARDS)}),
    "arrow": lambda: pa.table(COLUMNS),
    "batch": lambda: pa.record_batch(COLUMNS),
    "chunks": lambda: pa.Table.from_batches(pa.table(COLUMNS).to_batches(70)),
    "object array": lambda: np.array(ROWS, object),
    "records": lambda: FRAME.to_records(index=False),
    "rows": lambda: [list(row) for row in ROWS],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_model_and_stays_untouched(container):
    expected, X = regressor().fit(FRAME, Y), CONTAINERS[container]()
    model = regressor().fit(X, Y)
    assert model.forest_ == expected.forest_
    assert model.params_["categorical_features"] == [3]
    assert_array_equal(expected.predict(X), model.predict(FRAME))
    assert_array_equal(read_table(X)[0], read_table(FRAME)[0])
    assert read_table(X)[1].kinds == (*["number"] * 3, "category", "datetime", "duration")
    fresh = CONTAINERS[container]()
    assert X.equals(fresh) if hasattr(X, "equals") else repr(list(X)) == repr(list(fresh))


WORDS = ["b", None, "", "a\0x", "b", "a\0y", "青"]
SHUFFLED = ["青", "a\0y", "unused", "", "b", "a\0x"]


@pytest.mark.parametrize(
    "column",
    [
        WORDS,
        [word and np.str_(word) for word in WORDS],
        np.array(WORDS, np.dtypes.StringDType(na_object=None)),
        np.ma.array([word or "" for word in WORDS], mask=[word is None for word in WORDS]),
        pd.Series(WORDS, dtype=object),
        pd.Series(WORDS, dtype="string[pyarrow]"),
        pd.Series(WORDS, dtype="string[python]"),
        pd.Categorical.from_codes([4, -1, 3, 5, 4, 1, 0], SHUFFLED),
        pl.Series(WORDS),
        pl.Series(SHUFFLED + WORDS, dtype=pl.Categorical)[6:],
        pl.Series(WORDS, dtype=pl.Enum(SHUFFLED)),
        pl.Series(WORDS, dtype=pl.Object),
        pa.array(WORDS, pa.large_string()),
        pa.array(WORDS, pa.string_view()),
        pa.chunked_array([WORDS[:3], [], WORDS[3:]], pa.string()),
        pa.array(SHUFFLED + WORDS).dictionary_encode()[6:],
        pa.array(WORDS, pa.string_view()).dictionary_encode(),
        pa.DictionaryArray.from_arrays(pa.array(range(7), pa.uint8()), WORDS),
        pa.DictionaryArray.from_arrays(pa.array(range(7), pa.uint64()), WORDS),
        pa.chunked_array([pa.array(w).dictionary_encode() for w in (WORDS[:3], WORDS[3:])]),
    ],
)
@pytest.mark.parametrize("few_rows", [0, frames.FEW_ROWS])
def test_levels_come_in_order_of_first_appearance(column, few_rows, monkeypatch):
    monkeypatch.setattr(frames, "FEW_ROWS", few_rows)
    indices, schema = learn(column)
    assert_array_equal(indices, [0, NAN, 1, 2, 0, 3, 4])
    assert schema.levels[0].tolist() == ["b", "", "a\0x", "a\0y", "青"]
    assert {type(level) for level in schema.levels[0]} == {str}
    assert_array_equal(read_with(learn(["青", "b"])[1], column), [1, NAN, NAN, NAN, 1, NAN, 0])


def test_a_level_scores_the_same_alone_and_an_unseen_one_as_missing():
    frame = pd.DataFrame({"c": pd.Categorical(list("abc") * 50)})
    model = regressor().fit(frame, [1, 5, 9] * 50)
    a, b, c = model.predict(frame[:3])
    assert a < b < c
    assert model.predict(table_of(pd.Categorical(["c"]))) == c
    assert_array_equal(model.predict(table_of(pd.Categorical(list("abc"), list("cba")))), [a, b, c])
    assert model.predict([["new"]]) == model.predict([[None]])


IDS = [2**63 - 1, 5, None, 2**63 - 2, 3_000_000, 2**40]


@pytest.mark.parametrize(
    "column",
    [
        IDS,
        [each and Decimal(each) for each in IDS],
        np.ma.array([each or 0 for each in IDS], mask=[each is None for each in IDS]),
        pd.array(IDS, "Int64"),
        pd.array(IDS, "UInt64"),
        pd.Categorical(pd.array(IDS, "Int64")),
        pl.Series(IDS),
        pl.Series(IDS, dtype=pl.Int128),
        pl.Series(IDS, dtype=pl.Decimal(30, 0)),
        pl.Series(IDS, dtype=pl.Decimal(30, 2)),
        pa.array(IDS),
        pa.array(IDS, pa.decimal128(30, 2)),
        pa.array(IDS).dictionary_encode(),
    ],
)
def test_ids_stay_exact(column):
    indices, schema = learn(column, categorical_features=[0])
    assert_array_equal(indices, [0, 1, NAN, 2, 3, 4])
    assert schema.levels[0].dtype == np.int64
    assert schema.levels[0].tolist() == [each for each in IDS if each]


def test_ids_beyond_int64_stay_exact_or_are_refused():
    for convert in (list, pl.Series, pa.array):
        _, schema = learn(convert([Decimal(2**63), Decimal(2**63 + 1)]), categorical_features=[0])
        assert schema.levels[0].tolist() == [2**63, 2**63 + 1]
        with pytest.raises(ValueError, match=f"has the level {2**70 + 1}"):
            learn(convert([Decimal(2**70), Decimal(2**70 + 1)]), categorical_features=[0])


def test_equal_numbers_of_any_type_are_one_level():
    indices, _ = learn([1, True, 1.0, Decimal("0.1"), 0.1], categorical_features=[0])
    assert_array_equal(indices, [0, 0, 0, 1, 1])


def test_levels_are_matched_by_value():
    _, schema = learn(np.array([7, 2**40, 0, 2**60 + 1]), categorical_features=[0])
    assert_array_equal(
        read_with(schema, np.array([2.0**40, NAN, 7, 7.5, -0.0])), [1, NAN, 0, NAN, 2]
    )
    assert_array_equal(read_with(schema, np.array([1, 2, 7], np.uint8)), [NAN, NAN, 0])
    with pytest.raises(ValueError, match=r"column 0 of X .*'text', but at fit it was 'number'"):
        read_with(schema, ["7"])
    with pytest.raises(ValueError, match=r"column 0 of X .*'number', but at fit it was 'text'"):
        read_with(learn(["7"])[1], np.array([7]))
    with pytest.raises(ValueError, match=f"too coarse to tell the id {2**60 + 1}"):
        read_with(schema, np.array([2**60 + 1, NAN]))


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (np.array([2**64 - 1, 2**63], np.uint64), np.array([2**64 - 1, 2**63], np.uint64)),
        ([2.5, 1.0], np.array([2.5, 1.0])),
        ([2.0, 1.0], np.array([2, 1])),
        ([True, False], np.array([True, False])),
        (pd.to_datetime(["1970-01-03", "1970-01-02"]), np.array([172800, 86400])),
        ([dt.date(1970, 1, 3), dt.date(1970, 1, 2)], np.array([172800, 86400])),
        (pd.cut([7, 1], [0, 5, 10]), np.array(["(5, 10]", "(0, 5]"], object)),
    ],
)
def test_levels_of_other_types_are_plain_data(values, levels):
    _, schema = learn(pd.Categorical(values))
    assert_array_equal(schema.levels[0], levels, strict=True)
    assert_array_equal(read_with(schema, list(values)[::-1]), [1, 0])


INSTANTS = [dt.datetime(2024, 3, 9, 1, 2, 3, 457000), None, dt.datetime(1960, 1, 1, 0, 0, 0, 1000)]
IN_UTC = [each and each.replace(tzinfo=dt.UTC) for each in INSTANTS]
DAYS = [dt.date(2024, 3, 1), None, dt.date(1, 1, 1)]
TIMES = [dt.time(1, 0, 1, 500000), None, dt.time()]
WAITS = [dt.timedelta(days=1, milliseconds=250), None, dt.timedelta(seconds=-3)]
PRICES = [Decimal("0.30"), None, Decimal("1234567890123456.78")]
UNITS = ("ms", "us", "ns")


@pytest.mark.parametrize(
    ("kind", "expected", "columns"),
    [
        (
            "datetime",
            [1709946123.457, NAN, -315619199.999],
            [
                INSTANTS,
                *(np.array(INSTANTS, f"M8[{unit}]") for unit in (*UNITS, "500us")),
                np.array(INSTANTS, ">M8[ms]"),
                list(np.array(INSTANTS, "M8[ns]")),
                *(pl.Series(INSTANTS, dtype=pl.Datetime(unit)) for unit in UNITS),
                *(pa.array(INSTANTS, pa.timestamp(unit)) for unit in UNITS),
            ],
        ),
        (
            "datetime with a time zone",
            [1709946123.457, NAN, -315619199.999],
            [
                [IN_UTC[0].astimezone(ZoneInfo("Asia/Tokyo")), *IN_UTC[1:]],
                pd.Series(IN_UTC).dt.tz_convert("America/Lima").dt.as_unit("ms"),
                pl.Series(IN_UTC).dt.convert_time_zone("Asia/Tokyo"),
                pa.array(IN_UTC, pa.timestamp("ns", "Asia/Tokyo")),
            ],
        ),
        (
            "datetime",
            [1709251200, NAN, -62135596800],
            [
                DAYS,
                np.array(DAYS, "M8[M]"),
                pl.Series(DAYS),
                pa.array(DAYS),
                pa.array(DAYS, pa.date64()),
            ],
        ),
        (
            "datetime",
            [1709251200, NAN],
            [
                pd.PeriodIndex(["2024-03", None], freq="M"),
                pa.array(pd.PeriodIndex(["2024-03", None], freq="M")),
                [pd.Period("2024-03"), pd.NaT],
            ],
        ),
        (
            "time of day",
            [3601.5, NAN, 0],
            [TIMES, pl.Series(TIMES), pa.array(TIMES), pa.array(TIMES, pa.time32("ms"))],
        ),
        (
            "duration",
            [86400.25, NAN, -3],
            [WAITS, np.array(WAITS, "m8[ms]"), pd.Series(WAITS), pl.Series(WAITS), pa.array(WAITS)],
        ),
        ("number", [0.3, NAN, 1234567890123456.78], [PRICES, pl.Series(PRICES), pa.array(PRICES)]),
    ],
)
def test_the_same_value_gives_the_same_float(kind, expected, columns):
    for column in columns:
        values, schema = learn(column)
        assert_array_equal(values, np.array(expected), strict=True)
        assert schema.kinds == (kind,)


def test_an_hour_that_the_clocks_repeat():
    first = dt.datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
    assert np.ptp(learn([first, first.replace(fold=1)] * 50)[0]) == 3600


@pytest.mark.parametrize("dtype", ["int64", "M8[s]"])
def test_seconds_one_apart_are_split_perfectly(dtype):
    X = pd.DataFrame({"t": (1_700_000_000 + np.arange(200)).astype(dtype), "f": np.float32(1)})
    y = np.arange(200) >= 100
    assert_array_equal(GradientBoostingClassifier(**SETTINGS).fit(X, y).predict(X), y)


KINDS = [[1.5], ["a"], INSTANTS[:1], IN_UTC[:1], TIMES[:1], WAITS[:1]]


def test_a_column_must_keep_its_kind():
    for fitted in KINDS:
        _, schema = learn(pd.Series(fitted))
        for given in KINDS:
            if given is not fitted:
                with pytest.raises(ValueError, match=r"column 'c' of X is .* but at fit"):
                    read_with(schema, pd.Series(given))
    with pytest.raises(ValueError, match="column 'c' of X is categorical, but at fit it was not"):
        read_with(learn([1.5])[1], pd.Categorical([1.5]))


@pytest.mark.parametrize(
    "blank",
    [
        [None],
        np.array([NAN]),
        np.array(["NaT"], "M8[s]"),
        *(pd.Series([None], dtype=d) for d in (float, "Int8", "string", "category", "M8[s, UTC]")),
        pl.Series([None]),
        pl.Series([NAN]),
        pa.nulls(1),
        pa.nulls(1, pa.list_(pa.int8())),
    ],
)
def test_an_all_missing_column_fits_any_kind(blank):
    _, blank_schema = learn(blank)
    assert blank_schema.kinds == ("missing",)
    for values in KINDS:
        assert np.isnan(read_with(learn(values)[1], blank)).all()
        assert read_with(blank_schema, values).shape == (1,)
        assert learn(values, schema=blank_schema)[1].kinds == learn(values)[1].kinds


def test_one_late_value_gives_a_column_its_kind():
    X = np.full((5000, 3), NAN)
    X[-1, 0] = X[0, 2] = 1
    for table in (X, sparse.csr_array(X), sparse.csc_array(X)):
        assert read_table(table)[1].kinds == ("number", "missing", "number")


@pytest.mark.parametrize("container", CONTAINERS)
def test_no_rows_to_score(container):
    X = CONTAINERS[container]()
    empty = np.empty((0, 6), object) if container == "rows" else X[:0]
    assert regressor().fit(X, Y).predict(empty).shape == (0,)


PEOPLE = [
    [1.6, "Blue", "Male"],
    [1.6, "Green", "Female"],
    [1.5, "Blue", "Female"],
    [1.8, "Red", "Male"],
    [1.5, "Green", "Male"],
    [1.4, "Blue", "Female"],
]


@pytest.mark.parametrize("convert", [list, np.array, lambda r: np.array(r, object), pd.DataFrame])
def test_a_textbook_table_fits_as_typed(convert):
    X, weights = convert(PEOPLE), np.array([[88], [76], [56], [73], [77], [57]])
    model = regressor(n_estimators=60).fit(X, weights)
    assert model.params_["categorical_features"] == [1, 2]
    assert model.forest_ == regressor(n_estimators=60).fit(PEOPLE, weights).forest_
    assert model.score(X, weights) > 0.9


def test_numbers_that_numpy_printed_are_numbers_again():
    rows = [
        [1.5, "a", 7, True, "01"],
        [NAN, NAN, 2**62 + 1, False, "02"],
        [1e-9, "b", 7, True, "01"],
    ]
    reading = Reading(categorical_features=[2])
    table, schema = read_table(np.array(rows), "X", reading)
    assert_array_equal(table, read_table(rows, "X", reading)[0])
    assert schema.kinds == ("number", "category", "category", "number", "category")
    assert schema.levels[2].tolist() == [7, 2**62 + 1]

    assert learn(np.array(["Nan", "True", "Bob"]))[1].levels[0].tolist() == ["Nan", "True", "Bob"]
    with pytest.raises(ValueError, match=r"column 0 of X mixes.*row 2 is 'n/a'"):
        learn(np.array([1.5, 2.5, "n/a"]))
    _, schema = learn(np.array(["12", "12b"]), categorical_features=[0])
    assert_array_equal(read_with(schema, np.array(["12"])), [0])


def test_frames_of_numbers_keep_their_values_and_their_ids():
    columns = {"id": [2**60 + 1, 2**60], "n": np.int32([2**24 + 1, 0]), "x": np.float32([0.5, NAN])}
    for convert in (pd.DataFrame, pl.DataFrame, pa.table):
        table, _ = read_table(convert(columns), "X", Reading(categorical_features=["id"]))
        assert_array_equal(table, [[0, 2**24 + 1, 0.5], [1, 0, NAN]])


def test_a_wide_frame_is_read_as_its_parts_are():
    part = FRAME.assign(id=np.arange(300) + 2**60, small=np.float32(0.1))
    wide = pd.concat([part.add_suffix(str(copy)) for copy in range(9)], axis=1)
    table, _ = read_table(wide, "X", Reading(categorical_features=range(6, 72, 8)))
    expected, _ = read_table(part, "X", Reading(categorical_features=[6]))
    assert_array_equal(table, np.tile(expected, 9))


def test_floats_are_not_copied_and_nothing_is_rounded():
    X = RNG.normal(size=(9, 4))
    for given in (X, X.astype(np.float32), np.asfortranarray(X), X[::2, ::2]):
        assert read_table(given)[0] is given
    narrow = pd.DataFrame({"a": np.float32([0.1]), "b": np.int16([3]), "c": ["x"], "d": [True]})
    assert read_table(narrow)[0].dtype == np.float32
    assert read_table(narrow.assign(b=np.int32(2**24 + 1)))[0][0, 1] == np.float64(2**24 + 1)


@pytest.mark.parametrize(
    "columns", [["count"], [1], [False, True, *[False] * 4], FRAME.columns[1:2]]
)
def test_categorical_features_adds_columns(columns):
    expected = regressor().fit(FRAME.astype({"count": "category"}), Y)
    model = regressor(categorical_features=columns).fit(FRAME, Y)
    assert model.params_["categorical_features"] == [1, 3]
    assert model.forest_ == expected.forest_


CODED = np.c_[RNG.choice([2.0, 0.0, 1.0, 50.0], 300), RNG.normal(size=300)]
CODED[:4, 0] = 50, 2, 0, 1  # so that values would pass for other levels' indices
GRADES = (CODED[:, 0] == 2) + 2 * (CODED[:, 0] == 1)
NAMED = pd.DataFrame({"c": [f"level {value}" for value in CODED[:, 0]], "x": CODED[:, 1]})


def test_a_categorical_column_of_an_array_on_any_device(backend):
    expected = regressor(backend="numpy").fit(NAMED, GRADES).predict(NAMED)
    X = backend.convert(CODED.copy())
    predicted = regressor(categorical_features=[0]).fit(X, backend.convert(GRADES)).predict(X)
    assert place_of(predicted) == place_of(X)
    assert_array_equal(to_host(predicted), expected)
    assert_array_equal(to_host(X), CODED)


def test_an_array_gives_values_to_a_model_fitted_on_a_frame():
    frame = pd.DataFrame(CODED).astype({0: "category"})
    model = regressor().fit(frame, GRADES)
    assert_array_equal(model.predict(CODED[::-1]), model.predict(frame)[::-1])


def test_validation_rows_are_read_with_the_training_levels():
    X_val, y_val = NAMED[:0:-1].replace("level 50.0", "new"), GRADES[:0:-1]
    model = regressor(eval_metric="mae").fit(NAMED, GRADES, X_val=X_val, y_val=y_val)
    assert model.best_score_ == pytest.approx(np.abs(model.predict(X_val) - y_val).mean())


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
def test_adaboost_reads_its_rows_once(kind):
    y = GRADES + (CODED[:, 1] > 1)
    coded = kind(**SETTINGS, categorical_features=[0]).fit(CODED, y)
    named = kind(**SETTINGS).fit(NAMED, y)
    assert coded.params_["categorical_features"] == [0]
    assert_array_equal(
        list(coded.staged_sample_weights(CODED, y)), list(named.staged_sample_weights(NAMED, y))
    )


def test_the_ranker_scores_what_it_predicts():
    qid = np.arange(300) // 20
    model = GradientBoostingRanker(**SETTINGS, categorical_features=[0]).fit(CODED, GRADES, qid=qid)
    assert model.score(CODED, GRADES, qid) == pytest.approx(1)


def test_a_warm_start_appends_new_levels_unless_it_fails():
    model = regressor(warm_start=True).fit([["b"], ["a"]] * 50, [0, 1] * 50)
    earlier, more = model._schema, [["c"], ["a"], ["b"]] * 50
    with pytest.raises(ValueError, match="n_estimators must exceed"):
        model.fit(more, [9, 1, 0] * 50)
    assert model._schema is earlier
    model.set_params(n_estimators=30).fit(more, [9, 1, 0] * 50)
    assert earlier.levels[0].tolist() == ["b", "a"]
    assert model._schema.levels[0].tolist() == ["b", "a", "c"]
    assert model.predict(more[:3]) == pytest.approx([9, 1, 0], abs=0.5)

    _, schema = learn([2**60 + 1], categorical_features=[0])
    assert learn([2**63, 3.0], schema=schema)[1].levels[0].tolist() == [2**60 + 1, 2**63, 3]
    with pytest.raises(ValueError, match="no one type of 64-bit number"):
        learn([0.5], schema=schema)
    with pytest.raises(ValueError, match="categorical, but at fit it was not"):
        learn([1], schema=learn([1])[1], categorical_features=[0])


def test_rows_of_weight_zero_leave_no_trace_in_the_levels():
    wild = pd.DataFrame({"c": ["wild", "level 1.0"], "x": 0.0})
    model = regressor().fit(pd.concat([wild, NAMED]), [9, 9, *GRADES], [0, 0] + [1] * 300)
    expected = regressor().fit(NAMED, GRADES, [1] * 300)
    assert_array_equal(model._schema.levels[0], expected._schema.levels[0])
    assert model.forest_ == expected.forest_


def test_threads_read_the_same_table_and_the_index_stays_out_of_pickles():
    frame = pd.concat([FRAME] * 120)
    table, schema = read_table(frame)
    assert_array_equal(read_table(frame, "X", Reading(n_threads=3))[0], table)
    stored, reading = pickle.dumps(schema), Reading(schema, learns=False)
    with ThreadPoolExecutor(8) as executor:
        for read, _ in executor.map(lambda _: read_table(FRAME, "X", reading), range(8)):
            assert_array_equal(read, table[:300])
    assert pickle.dumps(schema) == stored
    assert_array_equal(read_table(frame, "X", Reading(pickle.loads(stored), False))[0], table)


@pytest.mark.parametrize(
    "convert",
    [
        pl.Series,
        lambda values: pa.chunked_array([values[:99], values[99:]]),
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pl.DataFrame({"v": values}),
        lambda values: pa.table({"v": values}),
        lambda values: pd.DataFrame({"v": values}).convert_dtypes(dtype_backend="pyarrow"),
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_series_and_frames_of_one_column_as_vectors(convert):
    numbers = {"sample_weight": (GRADES + 1).tolist(), "offset": CODED[:, 1].tolist()}
    labels, queries = ["no", "yes", "yes"] * 100, [f"q{row // 20}" for row in range(300)]
    for kind, arguments in (
        (GradientBoostingClassifier, {"y": labels, **numbers}),
        (GradientBoostingRanker, {"y": GRADES.tolist(), "qid": queries}),
    ):
        converted = {name: convert(values) for name, values in arguments.items()}
        model = kind(**SETTINGS).fit(NAMED, **converted)
        assert model.forest_ == kind(**SETTINGS).fit(NAMED, **arguments).forest_
    for blank in (labels, GRADES.tolist()):
        with pytest.raises(ValueError, match=r"^y .* row 299"):
            GradientBoostingClassifier().fit(NAMED, convert([*blank[:-1], None]))


DENSE = np.array([[0, 7, 1.5], [NAN, 0, 0], [0, 7, 0], [2, 3, 0]])


@pytest.mark.parametrize("style", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_sparse_stays_sparse(form, style):
    X = getattr(sparse, f"{form}_{style}")(DENSE)
    table, _ = read_table(X)
    assert type(table) is (sparse.csc_array if form == "csc" else sparse.csr_array)
    assert_array_equal(table.toarray(), DENSE)
    assert form not in ("csr", "csc") or np.shares_memory(table.data, X.data)


def test_sparse_input_is_made_canonical_in_a_copy():
    X = sparse.csr_array((np.int8([1, 2, 3]), [2, 0, 2], [0, 3]), shape=(1, 3))
    table, _ = read_table(X)
    assert (table.indices.tolist(), table.data.tolist(), table.dtype) == ([0, 2], [2, 4], "float32")
    assert (X.indices.tolist(), X.data.tolist()) == ([2, 0, 2], [1, 2, 3])


def test_a_frame_of_sparse_columns_is_sparse_if_they_are_filled_with_zero():
    frame = pd.DataFrame(DENSE).astype(pd.SparseDtype(float, 0))
    frame[3] = pd.arrays.SparseArray([True, False, False, True])
    assert_array_equal(read_table(frame)[0].toarray(), np.c_[DENSE, [1, 0, 0, 1]])
    assert_array_equal(read_table(pd.DataFrame(DENSE).astype("Sparse[float]"))[0], DENSE)


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_with_categories_weights_and_an_offset(convert):
    given = Arguments(convert(DENSE), [1, 2, 3, 4], [1, 1, 0, 1], None, None)
    rows, schema = read_rows(given, Arguments(), read_numbers, Reading(categorical_features=[1]))
    assert schema.levels[1].tolist() == [7, 0, 3]
    assert_array_equal(offset_from_column(rows.table, 2, schema, "X"), DENSE[:, 2])
    kept = rows.without_weightless_rows().table
    assert isinstance(kept, sparse.csc_array)
    assert kept.has_canonical_format
    assert_array_equal(kept.toarray(), [[0, 0, 1.5], [NAN, 1, 0], [2, 2, 0]])
    assert_array_equal(given.X.toarray(), DENSE)


@pytest.mark.parametrize("categorical", [None, [0]])
@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_array,
        sparse.coo_matrix,
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    ],
)
def test_sparse_gives_the_same_model_as_dense(convert, categorical):
    X, weight = np.c_[CODED, CODED[:, 1] > 1], np.arange(300) % 3
    settings = {"categorical_features": categorical, "offset_column": 2}
    expected = regressor(**settings).fit(X, GRADES, weight)
    model = regressor(**settings).fit(convert(X), GRADES, weight, X_val=convert(X), y_val=GRADES)
    assert model.forest_ == expected.forest_
    assert_array_equal(model.predict(convert(X)), expected.predict(X))


def test_polars_and_arrow_are_optional():
    for absent, library in (("pyarrow", "polars"), ("polars", "pandas")):
        script = (
            f"import sys; sys.modules['{absent}'] = None; import {library} as library;"
            "from gpuboost.data.table import read_table;"
            "print(read_table(library.DataFrame({'a': ['x', None, 'y'] * 999}))[0][:3, 0].tolist())"
        )
        assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"[0.0, nan, 1.0]"


def test_an_interval_is_one_level_however_pandas_spells_it():
    ages = np.r_[np.arange(1, 60.0), np.nan]
    X = pd.DataFrame({"age": pd.cut(ages, [0, 20, 40, 60])})
    model = GradientBoostingRegressor(n_estimators=9).fit(X, np.nan_to_num(ages))
    assert [model.predict_row(row) for row in X.to_dict("records")] == model.predict(X).tolist()
    assert len(set(model.predict(X))) == 4


def test_a_column_may_be_named_nan():
    X = pd.get_dummies(pd.Series([1.0, 2, np.nan] * 9), dummy_na=True)
    model = GradientBoostingRegressor(n_estimators=80).fit(X, [1, 2, 3] * 9)
    assert model.predict(X[:3]).round(1).tolist() == [1, 2, 3]


@pytest.mark.parametrize("X", [{"a": [1, 2]}, [{"a": 1}, {"a": 2}]])
def test_dicts_are_pointed_to_a_frame(X):
    with pytest.raises(TypeError, match=r"pandas.DataFrame\(X\)"):
        GradientBoostingRegressor().fit(X, [1, 2])
