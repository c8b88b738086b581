"""Data in every container, and bad data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from oracles import COIN, FLIPS, LINE, close

import modinf_pymc as mi


@pytest.mark.parametrize(
    "make",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        pl.Series,
        xr.DataArray,
        lambda y: np.array(y, bool),
        lambda y: np.array(y, object),
        lambda y: np.array(y, np.uint8)[:, None],
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: pd.Series(y, dtype="boolean"),
        lambda y: pd.Series(y, dtype="category"),
        lambda y: pd.DataFrame({"flip": y}),
        lambda y: {"flip": y},
    ],
)
def test_one_sequence(make):
    assert mi.exact(COIN, make(FLIPS)).mean["p"] == close(0.6)


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda d: pd.DataFrame(d, index=[9, 9, 3, 2, 1]),
        lambda d: pd.DataFrame(d).convert_dtypes(dtype_backend="pyarrow"),
        lambda d: pd.DataFrame(d).to_records(index=False),
        lambda d: pd.DataFrame(d).to_dict("records"),
        lambda d: xr.Dataset({name: ("row", values) for name, values in d.items()}),
        lambda d: xr.DataArray(d["y"], coords={"x": d["x"]}, name="y"),
    ],
)
def test_tables(make):
    assert mi.fit_ml(mi.Model("normal", "y ~ x"), make(LINE | {"unused": [None, "a", "b", "c", "d"]})).params[
        "x"
    ] == close(0.8)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([0.9, 1.9, 2.9], "0.9 in row 0"),
        ([-1, 2], "-1 in row 0"),
        ([1, np.inf], "inf in row 1"),
        ([1, None], "row 1"),
        (np.ma.array([1, 2], mask=[False, True]), "row 1"),
        (pd.Series([1, pd.NA], index=["a", "b"], dtype="Int64"), "row 'b'"),
        ([1, "two"], "'two' in row 1"),
        (["1", "2"], "'1' in row 0"),
        ([1 + 2j], "row 0"),
        ([2**53 + 1], "cannot be held exactly"),
        ([10**30], "cannot be held exactly"),
        (pd.to_datetime(["2020-01-01"]), "a number is needed"),
        ([], "no rows"),
        ({}, "no rows"),
        (np.ones((2, 2)), "one sequence"),
        ([[1, 2], [3]], "one sequence"),
        ({1, 2}, "one sequence"),
        (3, "a sequence or a table"),
        (None, "needs data"),
        ("data.csv", "read_data"),
        (LINE, "does not say which"),
    ],
)
def test_bad_counts(data, words):
    with pytest.raises(mi.DataError, match=words):
        mi.fit_ml(mi.Model("poisson"), data)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": [1, 2]}, "one length"),
        ({"x": [0, 1, "oops", 3, 4]}, "'oops' in row 2"),
        ({"x": ["0", "1", "oops", "3", "4"]}, "'oops' in row 2"),
        ({"x": [0, 1, np.inf, 3, 4]}, "inf in row 2"),
        ({"x": pd.date_range("2020", periods=5)}, "Convert it"),
        ({"w": [1, 1, 0.5, 1, 1]}, "0.5 in row 2"),
        ({"w": [1, 1, -1, 1, 1]}, "-1 in row 2"),
        ({"w": [0] * 5}, "no rows"),
        ({"x": pd.Series(LINE["x"]), "y": pd.Series(LINE["y"])[::-1]}, "different indexes"),
    ],
)
def test_bad_tables(change, words):
    with pytest.raises(mi.DataError, match=words):
        mi.fit_ml(mi.Model("normal", "y ~ x", weights="w"), LINE | {"w": [1] * 5} | change)


def test_a_transform_that_fails_names_its_row():
    with pytest.raises(mi.DataError, match=r"'log\(x\)' is -inf in row 0"):
        mi.fit_ml(mi.Model("normal", "y ~ log(x)"), LINE)


def test_dropped_rows_are_counted_and_the_data_is_left_alone():
    frame = pd.DataFrame({"x": [*LINE["x"], np.nan], "y": [*LINE["y"], 30]})
    before, model = frame.copy(), mi.Model("normal", "y ~ x")
    with pytest.raises(mi.DataError, match="row 5 of column 'x'"):
        mi.fit_ml(model, frame)
    with pytest.warns(mi.ModinfWarning, match="Dropped 1 of 6 rows") as caught:
        fit = mi.fit_ml(model, frame, missing="drop")
    assert (fit.n_obs, fit.notes, caught[0].filename) == (5, [str(caught[0].message)], __file__)
    pd.testing.assert_frame_equal(frame, before)


def test_whole_numbers_do_not_overflow_in_a_formula():
    x = np.arange(1, 6) * 100_000
    fit = mi.fit_ml(mi.Model("normal", "y ~ 0 + I(x ** 4)", fixed={"sigma": 1}), {"x": x, "y": (x / 1e5) ** 4})
    assert fit.params.iloc[0] == close(1e-20)
