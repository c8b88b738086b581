"""Bad job files, manifests and cells get errors of ours, and spoil no more than they must."""

import copy
import json
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi
from modinf_pymc._batch.jobs import prepared
from modinf_pymc._batch.jobs.job import load_job
from modinf_pymc._batch.running.folder import Folder
from modinf_pymc._calls import quiet

POISSON = {"family": "poisson", "formula": "units"}
JOB = {"data": "sales.csv", "by": ["store"], "seed": 1, "models": {"m": POISSON}}
FULL = JOB | {
    "version": 1,
    "read": {"text": ["store"], "sep": ",", "decimal": ".", "encoding": "utf-8", "header": 1, "footer": 0},
    "models": {
        "m": POISSON | {"priors": {"mu": "Gamma(2, 1)"}, "components": 1},
        "n": {"family": "binomial", "formula": ["units ~ x"], "fixed": {"n": 20}, "link": {"p": "logit"}},
    },
    "methods": ["ml", "map"],
    "criteria": ["aic", "evidence", "kfold"],
    "model_priors": {"m": 1, "n": 2},
    "folds": 2,
    "test_size": 0.5,
    "refit": "ml",
    "split": "time",
    "split_by": "x",
    "missing": "drop",
    "draws": 100,
    "tune": 100,
    "chains": 2,
    "keep": True,
    "predict": {"data": "sales.csv", "quantiles": [0.5], "criterion": "aic", "average": True},
}
TOML = """data = "sales.csv"
by = ["store"]
criteria = ["aic", "kfold"]
folds = 2
read = { sep = ",", header = 1 }
[models.m]
family = "poisson"
formula = "units ~ x"
priors = { x = "Normal(0, 1)" }
"""
DEEP = 100_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text("store,x,units\na,1,1\na,2,3\nb,1,6\nb,2,10\nc,1,lots\n,1,2\n")


def nested(wrap):
    value = 1
    for _ in range(DEEP):
        value = wrap(value)
    return value


def places(value, path=()):
    """Yield the path to every key and item."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def holder(value, path):
    for key in path[:-1]:
        value = value[key]
    return value


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("job.toml", "by = " + "[" * DEEP + "]" * DEEP),
        ("job.toml", "read = " + "{a = " * DEEP + "1" + "}" * DEEP),
        ("job.toml", "models" + ".a" * DEEP + " = 1"),
        ("job.toml", "[models" + ' . \'a\' . "b\\""' * DEEP + "]"),
        ("job.toml", "models" + ".a" * 400 + " = 1"),
        ("job.json", '{"by": ' + "[" * DEEP + "]" * DEEP + "}"),
        ("job.json", '{"models": ' * DEEP + "1" + "}" * DEEP),
        ("job.json", '{"models": ' * 900 + "1" + "}" * 900),
    ],
    ids=range(8),
)
def test_a_deeply_nested_file_is_refused_quickly(name, content):
    Path(name).write_text(content)
    start = time.process_time()
    with pytest.raises(mi.SpecError, match="limit of 20 deep"):
        mi.run_job(name, out="out")
    assert time.process_time() - start < 5


def test_a_deeply_nested_dict_is_refused():
    circle = []
    circle += [circle, circle]
    for value in (nested(lambda inner: [inner]), nested(lambda inner: {"a": inner}), circle):
        with pytest.raises(mi.SpecError, match="limit of 20 deep"):
            mi.run_job(JOB | {"models": {"m": POISSON | {"fixed": value}}}, out="out")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["m", "é", "Ã©", "店", "§¶†‡±×÷¤¦" * 50, "🎲"])
def test_job_files_in_unicode(encoding, name):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    text = f"{mark}# coding: cp1252\ndata='s'\n[models.'{name}']\nfamily='poisson'"
    Path("job.toml").write_text(text, encoding=encoding)
    assert list(load_job("job.toml").models) == [name]


def test_a_job_file_that_is_not_unicode():
    Path("job.toml").write_text(f"# café\n{TOML}", encoding="cp1252")
    with pytest.raises(mi.SpecError, match="Save it as UTF-8"):
        mi.run_job("job.toml", out="out")


ODD = [None, True, 0, -1, 1, 2, 1.5, 10**30, 10**400, 1e308, float("nan"), float("inf"), "", " ", "x", "ml", "store"]
ODD += ["\0", "\ud800", "~nobody", "units ~", "a" * 5000, [], [[]], [1, [2]], ["x", "x"], [None], {}, {1: 2}]
ODD += [{"": ""}, {"family": 1}, (), {1}, b"x", 1j, np.int64(2), np.zeros((2, 2)), np.float64, object(), Path("x")]


def only_our_errors(job):
    with quiet(), suppress(mi.ModinfError):
        prepared.prepare(load_job(job), Path)
        return True
    return False


def test_no_changed_key_raises_an_error_that_is_not_ours():
    rng, accepted = random.Random(1), 0
    assert only_our_errors(FULL)
    for _ in range(400):
        job = copy.deepcopy(FULL)
        for _ in range(rng.choice([1, 1, 2])):
            path = rng.choice(list(places(job)))
            own, action = holder(job, path), rng.random()
            if action < 0.8:
                own[path[-1]] = copy.deepcopy(rng.choice(ODD))
            elif action < 0.9 or isinstance(own, list):
                del own[path[-1]]
            else:
                own[rng.choice(["", "x", "\ud800", 1, None, (1,), "seed"])] = own.pop(path[-1])
        accepted += only_our_errors(job)
    assert 8 < accepted < 200


@pytest.mark.parametrize("name", ["job.toml", "job.json"])
def test_no_garbled_file_raises_an_error_that_is_not_ours(name):
    rng, accepted = random.Random(2), 0
    pieces = [*(bytes([i]) for i in b"[]{}\"'=,.:#\\\n\0\xff-e9 "), b"\xff\xfe", b"9" * 5000, b"nan", b"1979-05-27"]
    pieces += [b"0x" + b"f" * 5000, b"\\ud800", b"\\u0000", b"[[models]]", b"null", b"1e999"]
    for _ in range(400):
        content = bytearray((TOML if name.endswith("toml") else json.dumps(FULL)).encode())
        for _ in range(rng.choice([1, 1, 3])):
            start = rng.randrange(len(content))
            content[start : start + rng.choice([0, 1, 1, 5])] = rng.choice(pieces)
        Path(name).write_bytes(content)
        accepted += only_our_errors(name)
    assert 0 < accepted < 200


@pytest.mark.parametrize("options", [{"job": "a\0b"}, {"out": "a\0b"}, {"job": "."}, {"job": "a" * 5000}])
def test_paths_that_cannot_exist(options):
    with pytest.raises(mi.SpecError):
        mi.run_job(**{"job": JOB, "out": "out"} | options)


def test_every_column_is_listed():
    Path("sales.csv").write_text(",".join(["store", *(f"c{i}" for i in range(40))]) + "\na" + ",1" * 40)
    with pytest.raises(mi.SpecError, match="'c20', .*'c38' and 'c39'"):
        mi.run_job(JOB | {"models": {"m": {"family": "poisson"}}}, out="out")


def test_a_manifest_with_any_key_renamed_removed_or_retyped_is_rebuilt():
    manifest, path = mi.run_job(JOB, out="out").manifest, Path("out/manifest.json")
    assert manifest["counts"] == {"rows": 6, "groups": 3, "failed_groups": 1, "rows_without_key": 1, "reused": 0}
    for place in (place for place in places(manifest) if isinstance(place[-1], str)):
        for change in ("rename", "remove", [1], {"a": 1}, "retype"):
            edited = copy.deepcopy(manifest)
            own, key = holder(edited, place), place[-1]
            value = own.pop(key)
            if change == "rename":
                own[f"{key}_"] = value
            elif change == "retype":
                own[key] = 1.5 if isinstance(value, str) or value is None else [str(value), 1]
            elif change != "remove":
                own[key] = change
            path.write_text(json.dumps(edited))
            assert Folder(Path("out")).manifest() == manifest
    result = mi.run_job(JOB, out="out")
    assert (result.n_kept, json.loads(path.read_text())) == (3, manifest)
    assert "was rebuilt from the pieces" in result.notes[0]


@pytest.mark.parametrize("key", ["rows", "groups", "failed_groups", "rows_without_key"])
def test_an_edited_count_without_the_pieces(key):
    manifest = mi.run_job(JOB, out="out").manifest
    manifest["counts"][key] += 1
    shutil.rmtree("out/parts")
    Path("out/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(mi.DataError, match=f"is damaged.*'counts.{key}'"):
        mi.run_job(JOB, out="out")


@pytest.mark.parametrize("content", ["[" * DEEP, "[]", "null", "", '{"format": "modinf-job"}'], ids=range(5))
def test_a_manifest_that_is_none(content):
    Path("out").mkdir()
    Path("out/manifest.json").write_text(content)
    with pytest.raises(mi.DataError, match="is damaged"):
        mi.run_job(JOB, out="out")


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(
    "cell", ["9" * 400, "-" + "9" * 5000, "9" * 400 + ".5", "1e999", "1E-999", "0." + "0" * 400 + "1"], ids=range(6)
)
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_number_that_no_float_holds_fails_its_group_alone(column, cell, suffix):
    rows = [{"store": store, "x": x, "y": y} for store in "ab" for x, y in [(0, 1), (1, 2), (2, 6)]]
    rows[4][column] = "CELL"
    frame = pd.DataFrame(rows)
    text = frame.to_csv(index=False) if suffix == "csv" else frame.to_json(orient="records", lines=True)
    Path(f"big.{suffix}").write_text(text.replace('"CELL"', "CELL").replace("CELL", cell))
    models = {"m": {"family": "normal", "formula": "y ~ x"}}
    result = mi.run_job(JOB | {"data": f"big.{suffix}", "models": models, "missing": "drop"}, out="out")
    assert result.estimates.estimate.tolist() == pytest.approx([0.5, 2.5, 0.5**0.5])
    assert result.failures[["store", "error"]].values.tolist() == [["b", "DataError"]]
    assert "beyond the range of a float" in result.failures.reason[0]


def test_long_numbers_that_a_float_holds_are_read():
    Path("sales.csv").write_text(f"store;units\na;2,5{'0' * 400}\na;0e999\na;0,{'0' * 300}5e301\n")
    result = mi.run_job(JOB | {"models": {"m": {"family": "normal", "formula": "units"}}}, out="out")
    assert result.estimates.estimate[0] == pytest.approx(2.5)


MONTHS = pd.DataFrame(
    {"month": pd.PeriodIndex(["2020-01", "2020-01", "2020-02", None], freq="M"), "units": [1, 3, 0, 5]}
)


def test_periods_as_the_keys_of_a_job():
    MONTHS.to_parquet("months.parquet")
    for n_kept in (0, 2):
        result = mi.run_job(JOB | {"data": "months.parquet", "by": "month"}, out="out")
        assert (result.n_kept, result.estimates.month.tolist()) == (n_kept, ["2020-01", "2020-02"])
        assert result.failures.month.isna().tolist() == [True]
    assert ">2020-01<" in Path("out/report.html").read_text(encoding="utf-8")


def test_periods_as_the_keys_of_fit_many():
    table = mi.fit_many(mi.Model.from_dict(POISSON), MONTHS, by="month")
    assert table.month.dtype == MONTHS.month.dtype
    assert "For month=2020-02: " in table.attrs["notes"][0]
