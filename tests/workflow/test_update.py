"""An update equals a fit to all the rows, under the old priors and transforms."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import modinf_pymc as mi

pytestmark = pytest.mark.filterwarnings("ignore::modinf_pymc.ModinfWarning")
rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"t": np.arange(60), "x": rng.normal(size=60), "g": np.repeat(list("abcdef"), 10)})
ROWS["y"] = ROWS.x + rng.normal(size=6).repeat(10) + rng.normal(size=60)
ROWS["day"] = pd.date_range("2024-01-20", periods=60).strftime("%Y-%m-%d")
ROWS["h"] = pd.Categorical(["v", "u"] * 30, ["v", "u"])
LINE = mi.Model("normal", "y ~ x", fixed={"sigma": 1.5}, priors={"Intercept": "Normal(0, 2)", "x": "Normal(0, 2)"})


def test_a_closed_form_is_exact():
    coin = mi.exact(mi.Model("bernoulli", priors={"p": "Beta(2, 3)"}), [1, 1, 0, 1, 1])
    found = mi.update(mi.update(coin, [1, 0]), pd.Series([1, 0, 1], name="toss"))
    assert (found.mean["p"], found.log_evidence, found.n_obs, coin.n_obs) == approx((9 / 15, -7.31422, 10, 5))
    assert mi.update(coin, []).n_obs == 5


@pytest.mark.parametrize("formula", ["y ~ x + h", "y ~ x + (1 | g)", "y ~ x + ar(t)", "y ~ days(day) + ar(day, by=g)"])
def test_an_estimate_takes_new_groups_and_times(formula, tmp_path):
    model = mi.Model("normal", formula)
    found = mi.update(mi.fit_ml(model, ROWS[:35]), ROWS[35:])
    assert found.params.to_dict() == approx(mi.fit_ml(model, ROWS).params.to_dict(), abs=1e-5)
    mi.save(found, tmp_path / "fit.json")
    assert mi.load(tmp_path / "fit.json").n_obs == 60


def test_transforms_and_default_priors_stay(tmp_path):
    old = mi.fit_map(mi.Model("normal", "y ~ center(t)"), ROWS[:21])
    found = mi.update(old, ROWS[21:])
    priors = {name.replace("center(t)", "c"): text for name, text in old.priors.items()}
    expected = mi.fit_map(mi.Model("normal", "y ~ c", priors=priors), ROWS.assign(c=ROWS.t - 10))
    assert found.params.tolist() == approx(expected.params.tolist())
    mi.save(found, tmp_path / "fit.json")
    assert mi.load(tmp_path / "fit.json").priors == old.priors


@pytest.mark.parametrize(("shift", "is_reweighted"), [(0, True), (30, False)])
def test_a_posterior_is_reweighted_or_drawn_again(shift, is_reweighted, tmp_path):
    rows = ROWS.assign(y=ROWS.y + shift * (ROWS.t >= 55))
    found, expected = mi.update(mi.sample(LINE, rows[:55], seed=1), rows[55:], seed=1), mi.exact(LINE, rows)
    assert (found.status, found.corrected, found.n_obs) == ("ok", is_reweighted, 60)
    assert (np.abs(found.mean - expected.mean) < 0.1 * expected.sd).all()
    assert found.sd.tolist() == approx(expected.sd.tolist(), rel=0.07)
    mi.save(found, tmp_path / "posterior.nc")
    assert repr(mi.load(tmp_path / "posterior.nc")) == repr(found)


def test_a_comparison_keeps_its_options(tmp_path):
    models = {"line": LINE, "groups": mi.Model("normal", "y ~ h")}
    options = {"criteria": ["aic", "kfold"], "refit": "ml", "folds": 3, "seed": 1}
    mi.save(mi.compare(models, ROWS[:30], **options), tmp_path / "comparison.json")
    found = mi.update(mi.load(tmp_path / "comparison.json"), ROWS[30:], seed=1)
    pd.testing.assert_frame_equal(found.table, mi.compare(models, ROWS, **options).table)


def test_a_pymc_model():
    import pymc as pm

    with pm.Model() as model:
        x = pm.Data("x", ROWS.x[:30].to_numpy())
        pm.Normal("y", pm.Normal("b") * x, observed=pm.Data("y_data", ROWS.y[:30].to_numpy()), shape=x.shape)
    found = mi.update(mi.fit_ml(model), {"x": ROWS.x[30:], "y_data": ROWS.y[30:]})
    assert found.params["b"] == approx(ROWS.x @ ROWS.y / (ROWS.x @ ROWS.x))


@pytest.mark.parametrize(
    ("new", "cause"),
    [({"h": ["w"], "y": [1]}, "'w'"), ({"h": ["u"]}, "no column 'y'"), ({"h": ["u"], "y": [None]}, "row 0")],
)
def test_bad_rows_are_named(new, cause):
    with pytest.raises(mi.DataError, match=cause):
        mi.update(mi.fit_ml(mi.Model("normal", "y ~ h"), ROWS), new)
