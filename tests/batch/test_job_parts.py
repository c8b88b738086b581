"""A job's tables are written and summed up in parts, and read only when they are asked for."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import modinf_pymc as mi
from modinf_pymc._batch.forecasts import spool, table
from modinf_pymc._batch.running import outputs, stored
from modinf_pymc._report import job, page

TABLES = ("estimates", "scores", "failures", "predictions")
COUNTS = {name: {"family": name, "formula": "units"} for name in ("poisson", "negative_binomial")}
LABELS = {"kinds": {"family": "categorical", "formula": "kind"}}
JOB = {"data": "sales.csv", "by": ["store"], "seed": 1, "models": COUNTS, "predict": {"data": "next.parquet"}}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Store c fails, d is at a limit, f has a label of its own, and z is unknown. New rows are sorted by date."""
    monkeypatch.chdir(tmp_path)
    units = [[0, 9, 2, 20], [1, 15, 0, 4], [1, -2, 3, 4], [3, 4, 3, 4], [0, 0, 0, 0], [7, 0, 30, 2], [1, 1, 1, 1]]
    sales = pd.DataFrame({"store": np.repeat([*"abcdef", ""], 4), "units": np.ravel(units), "kind": ["u", "v"] * 14})
    sales.loc[20, "kind"] = "t"
    sales.to_csv("sales.csv", index=False)
    days = [None] * 8 + [datetime.date(2026, 1, 2)] * 8
    pd.DataFrame({"store": [*"fzedcba", None] * 2, "day": days}).to_parquet("next.parquet")


def run(out, update=False, **keys):
    return mi.run_job(JOB | keys, out=out, workers=1, update=update)


def report_of(result):
    """The last section has the times of the run."""
    return (result.out / "report.html").read_text(encoding="utf-8").split("<h2>The job</h2>")[0]


@pytest.mark.parametrize(
    "keys",
    [{"criteria": ["aic"], "keep": True}, {"models": LABELS}],
    ids=["counts", "labels"],
)
def test_small_parts_give_the_results_of_one(keys, monkeypatch):
    monkeypatch.setattr(job, "picture", page.picture)
    whole = run("whole", **keys)
    monkeypatch.setattr(outputs, "GROUPS_PER_PART", 2)
    monkeypatch.setattr(table, "ROWS_PER_PART", 2)
    monkeypatch.setattr(spool, "MAX_WAITING", 3)
    monkeypatch.setattr(stored, "ROWS_PER_READ", 2)
    parts, reopened = run("parts", **keys), run("parts", **keys)
    assert pq.ParquetFile("parts/estimates.parquet").num_row_groups == 3
    assert pq.ParquetFile("parts/predictions.parquet").num_row_groups == 8
    assert report_of(parts) == report_of(whole)
    for result in (parts, reopened):
        for name in (*TABLES, "attention"):
            pd.testing.assert_frame_equal(getattr(result, name), getattr(whole, name))
        pd.testing.assert_frame_equal(result.summary(), whole.summary())
        assert (result.notes, result._closing_lines()) == (whole.notes, whole._closing_lines())


def test_a_result_is_shown_without_reading_a_whole_table(monkeypatch):
    monkeypatch.setattr(stored.StoredFile, "frame", property(lambda self: pytest.fail("A whole table was read.")))
    for result in (run("out"), run("out")):
        assert "to look at" in repr(result)
        assert result._overview.has_failures


def test_a_result_keeps_small_tables_and_refuses_large_ones_that_changed(monkeypatch):
    small = pickle.loads(pickle.dumps(run("out")))
    before = pd.read_parquet("out/estimates.parquet")
    monkeypatch.setattr(stored, "MAX_KEPT_BYTES", 0)
    pd.testing.assert_frame_equal(run("out").estimates, before)
    large = pickle.loads(pickle.dumps(run("out")))
    Path("sales.csv").write_text(Path("sales.csv").read_text() + "a,5,u\n")
    run("out", update=True)
    pd.testing.assert_frame_equal(small.estimates, before)
    pd.testing.assert_frame_equal(large.summary(), small.summary())
    with pytest.raises(mi.DataError, match=r"estimates\.parquet has been changed or removed"):
        _ = large.estimates
