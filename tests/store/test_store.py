"""Saving and loading. The files in formats/ were written in each format version, and must always open."""

import datetime
import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._data import priors
from modinf_pymc._store.files import sealed
from modinf_pymc._store.values import decode, encode

FORMATS = Path(__file__).parents[1] / "compatibility" / "formats"
LINE = pd.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
FLIPS = [1, 1, 0, 1, 1, 1, 0, 1, 0, 1]
COIN = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
COINS = {"fair": mi.Model("bernoulli", fixed={"p": 0.5}), "free": mi.Model("bernoulli", priors={"p": "Beta(1, 1)"})}


@pytest.fixture
def again(tmp_path):
    def round_trip(result, **options):
        mi.save(result, tmp_path / "result")
        loaded = mi.load(tmp_path / "result", **options)
        assert (type(loaded), loaded.notes, loaded.seed) == (type(result), result.notes, result.seed)
        assert repr(loaded) == repr(result)
        pd.testing.assert_frame_equal(loaded.summary(), result.summary(), check_exact=True)
        return loaded

    return round_trip


def rewritten(source, target, **changes):
    document = json.loads(source.read_bytes())
    del document["sha256"]
    target.write_bytes(sealed(document | changes))
    return target


def frame():
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.normal(5, 1, 300),
        "a/b": rng.choice(["é", "NA", "$"], 300),
        "c": pd.Categorical(rng.choice([3, 1, 2], 300), [3, 2, 1, 0], ordered=True),
        "flag": rng.random(300) < 0.5,
        "w": rng.integers(0, 3, 300),
        "y": rng.gamma(3, 1, 300),
    }
    return pd.DataFrame(columns, index=pd.date_range("2024-03-01", periods=300, tz="Europe/Paris"))


@pytest.mark.parametrize(
    "model",
    [
        mi.Model("normal", "log(y) ~ bs(x, df=4) + `a/b` + c", weights="w"),
        mi.Model("weibull", "censored(y, flag) ~ scale(x)"),
        mi.Model("categorical", "c"),
        mi.Model("normal", "y", components=2),
        mi.Model("bernoulli", "flag", fixed={"p": 0.5}),
    ],
    ids=repr,
)
def test_estimates_predict_as_before(again, model):
    data = frame()
    data.iloc[3, 0] = np.nan
    fit = mi.fit_ml(model, data, missing="drop")
    loaded = again(fit)
    pd.testing.assert_frame_equal(loaded.cov, fit.cov, check_exact=True)
    assert (loaded.model, loaded.aic, loaded.n_obs) == (model, fit.aic, fit.n_obs)
    for new in (None, data[10:15]):
        np.testing.assert_array_equal(mi.predict(loaded, new).prob(1), mi.predict(fit, new).prob(1))


def test_irregular_and_penalised_estimates(again):
    assert again(mi.fit_ml(mi.Model("negative_binomial"), [1, 2, 1, 2])).params["alpha"] == np.inf
    assert again(mi.fit_ml(mi.Model("normal"), [2.0, 2.0])).loglik == np.inf
    assert again(mi.fit_ml(mi.Model("normal", "y ~ x"), LINE, penalty=lambda p: p["x"] ** 2)).penalty == "custom"
    separated = mi.fit_ml(mi.Model("bernoulli", "y ~ x"), {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 1]})
    np.testing.assert_allclose(mi.predict(again(separated), {"x": [0, 1]}).mean(), [1 / 3, 1], atol=1e-6)


def test_posterior_report_comparison_and_average(again):
    posterior = mi.sample(COIN, FLIPS, seed=1)
    loaded = again(posterior)
    assert loaded.idata.identical(posterior.idata)
    np.testing.assert_array_equal(mi.predict(loaded, seed=1).draws(), mi.predict(posterior, seed=1).draws())
    assert again(mi.verify(loaded)).passed
    assert again(mi.sample(COINS["fair"], FLIPS, seed=1)).mean.empty
    result = mi.compare(COINS, FLIPS, criteria=["aic", "loo", "kfold", "evidence"], folds=5, seed=1)
    comparison = again(result)
    pd.testing.assert_frame_equal(comparison.folds, result.folds, check_exact=True)
    pd.testing.assert_series_equal(comparison.weights("stacking"), result.weights("stacking"))
    assert mi.predict(again(mi.average(comparison))).prob(1) == pytest.approx(0.57281001)


def test_comparison_with_a_failed_model(again):
    result = mi.compare([mi.Model("poisson"), mi.Model("geometric")], [0, 1, 4], criteria=["aic"])
    assert again(result).table.status.tolist() == ["ok", "failed"]


def test_saved_priors_stay_in_force(tmp_path, monkeypatch):
    model = mi.Model("normal", "y ~ x", fixed={"sigma": 1})
    posterior = mi.exact(model, LINE)
    mi.save(posterior, tmp_path / "exact.json")
    monkeypatch.setattr(priors, "WIDTH", 0.1)
    assert mi.exact(model, LINE).priors != posterior.priors
    loaded = mi.load(tmp_path / "exact.json")
    assert loaded.priors == posterior.priors
    assert loaded.log_evidence == pytest.approx(posterior.log_evidence, rel=1e-12)


def test_a_custom_model_must_be_passed_again(again, tmp_path):
    import pymc as pm

    def custom(factor):
        def build(data):
            with pm.Model() as model:
                pm.Poisson("y", factor * pm.Gamma("rate", 2, 1), observed=data)
            return model

        return mi.CustomModel(build)

    loaded = again(mi.fit_ml(custom(1), [1, 2, 6]), model=custom(1))
    assert mi.predict(loaded).prob(2) == pytest.approx(stats.poisson.pmf(2, 3))
    with pytest.raises(mi.SpecError, match="Pass the same model"):
        mi.load(tmp_path / "result")
    with pytest.raises(mi.DataError, match="not the model that was saved"):
        mi.load(tmp_path / "result", model=custom(2))


@pytest.mark.parametrize("folder", [FORMATS, FORMATS / "version_2", FORMATS / "version_3"], ids=["1", "2", "3"])
def test_files_of_each_version(folder):
    estimate = mi.load(folder / "estimate.json")
    assert estimate.aic == pytest.approx(18.546865)
    assert mi.predict(estimate, {"x": [10]}).mean() == pytest.approx([9.4])
    assert mi.load(folder / "exact_posterior.json").marginal("p").cdf(0.5) == pytest.approx(stats.beta.cdf(0.5, 9, 6))
    assert mi.predict(mi.load(folder / "posterior.nc")).prob(1) == pytest.approx(0.6, abs=0.03)
    assert mi.load(folder / "report.json").table.loc["p mean", "reference"] == pytest.approx(0.6)
    assert mi.load(folder / "comparison.json").weights()["fair"] == pytest.approx(0.56313993)
    assert mi.predict(mi.load(folder / "average.json")).prob(1) == pytest.approx(0.57281001)


def test_a_new_process_predicts_and_arviz_opens_a_posterior(tmp_path):
    mi.save(mi.fit_ml(mi.Model("normal", "y ~ center(x)"), LINE), tmp_path / "line.json")
    mi.save(mi.sample(COIN, FLIPS, seed=1), tmp_path / "coin.nc")
    script = (
        "import arviz as az; tree = az.from_netcdf('coin.nc');"
        "print(float(tree.posterior.p.mean()), az.loo(tree).elpd);"
        "import modinf_pymc as mi; print(mi.predict(mi.load('line.json'), {'x': [10]}).mean()[0])"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    loo = 7 * np.log(8 / 14) + 3 * np.log(5 / 14)
    np.testing.assert_allclose(list(map(float, printed.stdout.split())), [0.6, loo, 9.4], rtol=0.02)


def test_files_record_where_they_came_from(tmp_path):
    def saved(data):
        mi.save(mi.fit_map(COIN, data), tmp_path / "fit")
        return json.loads((tmp_path / "fit").read_text(), parse_constant=pytest.fail)

    document = saved(FLIPS)
    assert document["spec"] == {"family": "bernoulli", "priors": {"p": "Beta(2, 3)"}}
    assert document["versions"]["numpy"] == np.__version__
    assert saved(np.array(FLIPS))["fingerprint"] == document["fingerprint"] != saved(FLIPS[1:])["fingerprint"]


@pytest.mark.parametrize("name", ["estimate.json", "posterior.nc"])
def test_any_flipped_byte_or_cut_is_refused(tmp_path, name):
    content, path = (FORMATS / name).read_bytes(), tmp_path / name
    for i in [*range(60), *range(60, len(content), len(content) // 50), *range(len(content) - 140, len(content))]:
        for damaged in (content[:i], content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(mi.DataError, match="damaged"):
                mi.load(path)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"version": 99}, "newer modinf_pymc"),
        ({"kind": "other"}, "not valid"),
        ({"names": ["Intercept", "z", "sigma"]}, "the parameters are"),
        ({"params": encode(np.ones(3)), "predicts_with": encode(np.ones(3))}, "other numbers"),
    ],
)
def test_files_that_do_not_fit_this_version(tmp_path, changes, text):
    with pytest.raises(mi.DataError, match=text):
        mi.load(rewritten(FORMATS / "estimate.json", tmp_path / "fit", **changes))


def test_numbers_are_matched_by_name(tmp_path):
    saved = decode(json.loads((FORMATS / "estimate.json").read_bytes()))
    turned = {key: encode(np.flip(saved[key])) for key in ("params", "predicts_with", "cov")}
    path = rewritten(FORMATS / "estimate.json", tmp_path / "fit", names=saved["names"][::-1], **turned)
    assert mi.load(path).params["center(x)"] == pytest.approx(0.8)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(mi.DataError, match="No space left"):
        mi.save(mi.exact(COIN, FLIPS), tmp_path / "fit")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit", "old")]


def test_bad_arguments(tmp_path):
    with pytest.raises(mi.SpecError, match="save takes"):
        mi.save("fit.json", mi.exact(COIN, FLIPS))
    with pytest.raises(mi.DataError, match="cannot be read"):
        mi.load(tmp_path / "absent")


def test_awkward_values_survive():
    values = [2**70, -0.0, 5e-324, -np.inf, (1, "a"), {1: 2}, {"$": "x"}, Decimal("1.10"), datetime.date(2024, 2, 29)]
    assert repr(decode(json.loads(json.dumps(encode(values), allow_nan=False)))) == repr(values)
    table = frame().assign(n=pd.array([1, None, 2**62] * 100, "Int64"), band=lambda own: pd.cut(own.x, 3))
    for own in (table, table.set_index(["c", "w"]), table[:0]):
        pd.testing.assert_frame_equal(decode(json.loads(json.dumps(encode(own)))), own, check_freq=False)
