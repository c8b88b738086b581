"""Jobs in this process: their files, their checks, bad groups, and resuming."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._batch.jobs import work
from modinf_pymc._batch.running import schedule
from modinf_pymc._batch.running.folder import Folder
from modinf_pymc._inference.methods import estimate

POISSON = {"family": "poisson", "formula": "units", "priors": {"mu": "Gamma(2, 1)"}}
JOB = {"data": "sales.csv", "by": ["store"], "seed": 1, "models": {"poisson": POISSON}}
SALES = "store,units\n007,1\n7,6\nNA,4\n007,3\n7,10\nNA,4\n"
TABLES = ("estimates", "scores", "failures")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text(SALES)


@pytest.fixture
def pieces(monkeypatch):
    """Make each group a piece, and list the keys of those that get done."""
    done = []

    def recorded(piece):
        done.append(piece.batch.keys[0][0])
        return work.do_piece(piece)

    monkeypatch.setattr(schedule, "QUICK_PIECE", (1, 100))
    monkeypatch.setattr(schedule, "do_piece", recorded)
    return done


def job(rows=None, out="out", **keys):
    if rows is not None:
        Path("sales.csv").write_text(rows)
    return mi.run_job(JOB | keys, out=out, workers=1)


def reasons(result):
    return dict(zip(result.failures.store.fillna(""), result.failures.reason, strict=True))


def test_outputs():
    result = job(methods=["ml", "map", "exact"], criteria=["aic", "evidence"])
    estimates = result.estimates
    released = ["store", "model", "method", "parameter", "estimate", "stderr", "status", "notes"]
    assert list(estimates) == [*released, "lower", "upper", "n_obs", "codes"]
    assert estimates.store.unique().tolist() == ["007", "7", "NA"]
    np.testing.assert_allclose(estimates.estimate, [2, 5 / 3, 2, 8, 17 / 3, 6, 4, 3, 10 / 3], rtol=1e-7)
    groups = np.array([[1, 3], [6, 10], [4, 4]])
    logliks = stats.poisson.logpmf(groups, groups.mean(axis=1, keepdims=True)).sum(axis=1)
    np.testing.assert_allclose(result.scores.aic, 2 - 2 * logliks)
    assert result.scores.log_evidence[0] == pytest.approx(np.log(120 / 6 / 3**6))
    assert list(result.failures) == ["store", "model", "method", "error", "reason"]
    assert result.failures.empty
    for name in TABLES:
        pd.testing.assert_frame_equal(pd.read_parquet(f"out/{name}.parquet"), getattr(result, name))
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert (manifest["state"], manifest["seed"], manifest["job"]["models"]) == ("finished", 1, JOB["models"])
    assert "<html" in Path("out/report.html").read_text()
    assert "3 groups, none failed" in repr(result)


@pytest.mark.slow
def test_every_criterion_and_the_seeds_of_fit_many():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"store": np.repeat([1, 2], 20), "units": rng.poisson(3, 40)})
    models = {"poisson": POISSON, "three": {"family": "poisson", "formula": "units", "fixed": {"mu": 3}}}
    criteria = ["aic", "aicc", "bic", "loo", "waic", "holdout", "kfold", "exact_loo", "evidence"]
    result = job(data.to_csv(index=False), methods="sample", criteria=criteria, models=models, folds=4)
    alone = mi.fit_many(mi.Model.from_dict(POISSON), data[20:], by="store", method="sample", seed=1)
    assert result.estimates.estimate[2] == alone.estimate[0]
    scores, y = result.scores.set_index(["store", "model"]), data.units[:20]
    assert scores.drop(columns="pareto_k").notna().all().all()
    loo = stats.nbinom.logpmf(y, 2 + y.sum() - y, 20 / 21).sum()
    assert scores.elpd_exact_loo["1", "poisson"] == pytest.approx(loo)
    assert scores.elpd_loo["1", "poisson"] == pytest.approx(loo, abs=0.15)
    assert scores.elpd_kfold["1", "three"] == pytest.approx(stats.poisson.logpmf(y, 3).sum())


def test_job_files_and_messy_data():
    Path("jobs").mkdir()
    Path("jobs/data.csv").write_text("Sales\n\nStore;Weekly units\nb;1,234\nb;2,000\n", encoding="utf-16")
    toml = 'data = "data.csv"\nby = "store"\n[read]\nthousands = ","\n[models.m]\nfamily = "poisson"\n'
    Path("jobs/job.toml").write_text(toml, encoding="utf-8-sig")
    keys = {"data": "data.csv", "by": "store", "read": {"thousands": ","}, "models": {"m": {"family": "poisson"}}}
    Path("jobs/job.json").write_text(json.dumps(keys))
    for name in ("toml", "json"):
        with pytest.warns(mi.ModinfWarning) as caught:
            assert mi.run_job(f"jobs/job.{name}", out=name).estimates.estimate[0] == pytest.approx(1617)
        assert "Skipped what is above the header" in str(caught[0].message)
    with pytest.raises(mi.DataError, match="ambiguous"):
        mi.run_job(keys | {"data": Path("jobs/data.csv"), "read": {}}, out="other")


def test_without_keys_there_is_one_group():
    assert job(by=[]).estimates.estimate.tolist() == pytest.approx([28 / 6])


def test_a_bad_cell_fails_its_group_alone():
    data = SALES.replace(",6", ",06") + "word,2\nword,lots\ngap,\ngap,5\nminus,-1\nmark,4?\n,3\n"
    result = job(data, criteria=["aic"])
    np.testing.assert_allclose(result.estimates.estimate, [2, 8, 4], rtol=1e-7)
    assert result.scores.store.tolist() == ["007", "7", "NA"]
    expected = {"": "row 14", "gap": "row 10", "mark": "'4?'", "minus": "-1.0 in row 12", "word": "'lots' in line 9"}
    assert result.failures.store.fillna("").tolist() == list(expected)
    assert all(text in reasons(result)[key] for key, text in expected.items())
    assert result.summary().values.tolist() == [[3, 4], [3, 4]]
    dropped = job(out="drop", missing="drop")
    assert set(reasons(dropped)) == {"", "minus", "word", "mark"}
    assert "Dropped 1 of 2 rows" in dropped.estimates.set_index("store").notes["gap"]


def test_a_stray_word_among_predictors_or_booleans():
    rows = [f"{store},{x},{y}" for store in "abc" for x, y in enumerate(["yes", "no", "no", "yes", "no"])]
    models = {"flat": {"family": "bernoulli", "formula": "y"}, "slope": {"family": "bernoulli", "formula": "y ~ x"}}
    result = job("\n".join(["store,x,y", *rows, "b,high,no", "c,1,maybe"]), models=models)
    assert result.failures[["store", "model"]].values.tolist() == [["b", "slope"], ["c", "flat"], ["c", "slope"]]
    assert result.estimates.parameter.tolist() == ["p", "Intercept", "x", "p"]
    np.testing.assert_allclose(result.estimates.estimate[[0, 3]], [2 / 5, 2 / 6], rtol=1e-7)


def test_a_gap_renames_no_other_groups_levels():
    rows = [f"a,{i % 2},{['yes', 'no'][i % 2]},{i}" for i in range(6)]
    models = {"m": {"family": "normal", "formula": "y ~ C(k)"}, "c": {"family": "categorical", "formula": "flag"}}
    result = job("\n".join(["store,k,flag,y", *rows, "b,,,1"]), models=models)
    assert result.estimates.parameter.tolist() == ["Intercept", "C(k)[T.1]", "sigma", "p[False]", "p[True]"]
    assert all("missing value" in reason for reason in result.failures.reason)


def test_a_status_is_no_failure():
    result = job("store,units\na,0\na,0\n")
    assert result.failures.empty
    assert result.estimates.status.tolist() == ["boundary"]
    assert "mu = 0" in result.estimates.notes[0]


def test_scores_use_the_rows_that_all_models_share():
    models = {name: {"family": "normal", "formula": name} for name in ("y ~ 1", "y ~ x")}
    data = "store,x,y\na,0,1\na,1,3\na,2,2\na,3,5\na,4,4\na,,30\n"
    result = job(data, models=models, criteria=["aic"], missing="drop")
    np.testing.assert_allclose(result.scores.aic, [21.65512123, 18.546865], rtol=1e-7)
    assert result.estimates.estimate[0] == pytest.approx(45 / 6)


@pytest.mark.slow
def test_ten_thousand_groups_with_a_hundred_bad():
    rng = np.random.default_rng(0)
    units = rng.poisson(6, (10_000, 5)) + 1
    cells, bad = units.astype(str).astype(object), rng.choice(10_000, 100, replace=False)
    cells[bad, rng.integers(5, size=100)] = ["oops", "", "-3", "2.5"] * 25
    data = pd.DataFrame({"store": np.repeat([f"{i:05}" for i in range(10_000)], 5), "units": cells.ravel()})
    result = job(data.sample(frac=1, random_state=0).to_csv(index=False))
    assert result.failures.store.tolist() == [f"{i:05}" for i in sorted(bad)]
    np.testing.assert_allclose(result.estimates.estimate, np.delete(units, bad, axis=0).mean(axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"critera": ["aic"]}, "Did you mean 'criteria'"),
        ({"read": {"decimals": ","}}, "Did you mean 'decimal'"),
        ({"sep": ";"}, r"belongs in the table \[read\]"),
        ({"read": {"decimal": ";"}}, "decimal must be"),
        ({"read": 3}, "read must be a table"),
        ({"methods": ["mle"]}, "Did you mean 'ml'"),
        ({"methods": []}, "nothing to do"),
        ({"criteria": ["aik"]}, "Did you mean 'aic'"),
        ({"seed": "1"}, "seed must be a valid integer"),
        ({"seed": True}, "seed must be"),
        ({"by": [1]}, "by must be a name or a list"),
        ({"by": "model"}, "Rename"),
        ({"by": "units"}, "is a group key"),
        ({"draws": 0}, "draws must be"),
        ({"folds": 5}, "has none"),
        ({"version": 2}, "newer"),
        ({"predict": {}}, "needs the key 'data'"),
        ({"predict": {"data": "sales.csv", "quantile": 0.5}}, "Did you mean 'quantiles'"),
        ({"predict": {"data": "sales.csv", "quantiles": [90]}}, "between 0 and 1"),
        ({"predict": {"data": "sales.csv", "method": "map"}}, "not among the job's methods"),
        ({"predict": {"data": "sales.csv", "criterion": "aic"}}, "not among the job's criteria"),
        ({"predict": {"data": "sales.csv", "average": True}}, "needs a predict.criterion"),
        ({"predict": {"data": "absent.csv"}}, "does not exist"),
        ({"penalty": 1, "methods": "map"}, "belongs to the method 'ml'"),
        ({"penalty": 1, "criteria": "aic"}, "unpenalised"),
        ({"quantities": {"q": "2 * nu"}}, "In quantities.q: .*no parameter"),
        ({"quantities": {"mu": "2 * mu"}}, "name of a parameter"),
        ({"data": "absent/*.csv"}, "No data file"),
        ({"models": {}}, "at least one model"),
        ({"models": {"m": POISSON | {"prior": {}}}}, "In models.m: .*Did you mean 'priors'"),
        ({"models": {"m": POISSON | {"seed": 1}}}, "before the first table"),
        ({"models": {"m": POISSON | {"formula": "unit"}}}, "Did you mean 'units'"),
        ({"models": {"m": POISSON | {"priors": {"mu": "Gamma(a, 1)"}}}, "methods": "map"}, "hyperparameter"),
        ({"models": {"m": {"family": "weibull"}}, "methods": ["ml", "exact"]}, "In models.m: .*no closed-form"),
        ({"models": {"a": POISSON, "b": {"family": "normal"}}, "criteria": "aic"}, "mass and a density"),
        ({"criteria": "evidence", "model_priors": {"poison": 1}}, "Did you mean 'poisson'"),
        ({"data": "absent.csv"}, "does not exist"),
    ],
)
def test_a_bad_job_is_refused_before_anything_starts(keys, text):
    with pytest.raises(mi.ModinfError, match=text):
        job(**keys)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [("j.toml", "data = ", "not valid TOML"), ("j.json", '{"a": 1, "a": 2}', "twice"), ("j.json", "[]", "table")],
)
def test_unreadable_job_files(name, content, text):
    Path(name).write_text(content)
    with pytest.raises(mi.SpecError, match=text):
        mi.run_job(name, out="out")


def test_changes_are_never_mixed_in():
    job()
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*") if path.name != ".lock"}
    other = {"poisson": POISSON | {"priors": {}}}
    for keys, text in [({"seed": 2}, "seed"), ({"models": other}, "models"), ({"methods": "map"}, "methods")]:
        with pytest.raises(mi.SpecError, match=f"its {text} changed.*--update"):
            job(**keys)
    for data in (SALES.replace("10", "11"), SALES.replace("NA", "N")):
        with pytest.raises(mi.SpecError, match="its data changed"):
            job(data)
    assert job(SALES.replace(",", ";")).n_kept == 3
    assert {path: path.read_bytes() for path in before} == before
    Path("out/manifest.json").unlink()
    shutil.rmtree("out/parts")
    with pytest.raises(mi.SpecError, match="would be overwritten"):
        job()
    Path("out/estimates.parquet").rename("out/manifest.json")
    with pytest.raises(mi.DataError, match="damaged"):
        job()


def test_one_run_at_a_time():
    with Folder(Path("out")).open(), pytest.raises(mi.SpecError, match="Another run"):
        job()
    assert len(job().estimates) == 3


@pytest.mark.parametrize("writes", range(11))
def test_a_disk_that_fills_at_any_write(pieces, monkeypatch, writes):
    left = iter(range(writes))

    def fill(descriptor):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill)
        with pytest.raises(mi.FitError, match="No space left.*resume"):
            job()
    pieces.clear()
    np.testing.assert_allclose(job().estimates.estimate, [2, 8, 4], rtol=1e-7)
    assert pieces == ["007", "7", "NA"][max(writes - 2, 0) :]
    assert not list(Path("out").rglob("*.partial"))


def test_damaged_files_are_made_again_with_the_same_seed(pieces):
    first = job(seed=None, criteria="holdout", refit="ml", test_size=1)
    part = sorted(Path("out/parts").glob("*.json"))[1]
    part.write_bytes(part.read_bytes().replace(b'"mu"', b'"mm"'))
    Path("out/scores.parquet").write_bytes(b"")
    second = job(seed=None, criteria="holdout", refit="ml", test_size=1)
    assert (pieces, second.seed) == (["007", "7", "NA", "7"], first.seed)
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(second, name), getattr(first, name), check_exact=True)


def test_an_unexpected_error_is_tried_again(pieces, monkeypatch):
    real = estimate.estimates
    with monkeypatch.context() as patch:
        patch.setattr(estimate, "estimates", lambda *arguments: real(*arguments) if pieces[-1] != "7" else 1 / 0)
        assert "ZeroDivisionError" in reasons(job())["7"]
    assert job().failures.empty
    assert pieces == ["007", "7", "NA", "7"]


def test_a_version_1_folder(pieces):
    shutil.copytree(Path(__file__).parents[1] / "compatibility" / "formats" / "job", "kept")
    result = mi.run_job("kept/job.toml", out="kept/out")
    assert (pieces, result.n_kept) == ([], 3)
    np.testing.assert_allclose(result.estimates.estimate, [2, 8])
    assert result.failures.store.tolist() == ["NA"]
    path = Path("kept/out/manifest.json")
    path.write_text(json.dumps(result.manifest | {"version": 99}))
    with pytest.raises(mi.DataError, match="newer"):
        mi.run_job("kept/job.toml", out="kept/out")
    path.write_text(json.dumps(result.manifest | {"retry": True, "versions": {"modinf_pymc": "0.0.1"}}))
    resumed = mi.run_job("kept/job.toml", out="kept/out", workers=1)
    assert "earlier version" in resumed.notes[0]
    pd.testing.assert_frame_equal(resumed.estimates[list(result.estimates)], result.estimates)
