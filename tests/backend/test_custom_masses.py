"""A `CustomModel` whose response has masses, alone or beside a density."""

import numpy as np
import pymc as pm
import pytest
from oracles import close
from scipy import stats
from test_custom import custom

import modinf_pymc as mi

Y = np.array([0, 0, 0, 0.4, 0.9, 1.3, 2.2, 3, 3])


@custom
def tobit(data):
    pm.Censored("y", pm.Normal.dist(pm.Normal("mu"), pm.HalfNormal("sigma")), 0, 3, observed=data["y"])


@custom
def hurdle(data):
    pm.HurdleLogNormal("y", pm.Beta("psi", 1, 1), pm.Normal("mu"), pm.HalfNormal("sigma"), observed=data["y"])


def test_censored_rows_are_compared_only_with_censored_rows():
    rows = {"y": Y, "low": np.where(Y == 0, -np.inf, Y), "high": np.where(Y == 3, np.inf, Y)}
    sample = stats.CensoredData(Y[3:7], left=Y[:3], right=Y[7:])
    best = stats.norm(*stats.norm.fit(sample))
    expected = best.logpdf(Y[3:7]).sum() + 3 * best.logcdf(0) + 2 * best.logsf(3)
    table = mi.compare([tobit, mi.Model("normal", "interval(low, high)")], rows, criteria=["aic"]).table
    assert table["loglik"].tolist() == close([expected] * 2)
    with pytest.raises(mi.SpecError, match="values or censoring"):
        mi.compare([tobit, mi.Model("normal", "y")], rows, criteria=["aic"])


def test_a_hurdle_is_not_compared_with_a_density():
    with pytest.raises(mi.SpecError, match="gives 0 a probability mass"):
        mi.compare([hurdle, mi.Model("normal", "y")], {"y": Y}, criteria=["aic"])


@pytest.mark.filterwarnings("ignore:Plug-in")
@pytest.mark.parametrize("model", [tobit, hurdle])
def test_a_quantile_within_a_mass_at_zero_is_zero(model):
    assert mi.predict(mi.fit_ml(model, {"y": Y})).quantile(0.1).tolist() == [0.0] * len(Y)


@pytest.mark.parametrize("ask", [mi.residuals, mi.check_fit, lambda fit: mi.plot(fit, kind="qq")])
def test_censored_rows_are_not_scored_as_seen(ask):
    with pytest.raises(mi.SpecError, match=r"pm\.Censored"):
        ask(mi.fit_ml(tobit, {"y": Y}))


def test_the_effect_of_a_number_of_trials():
    trials = custom(lambda data: pm.Binomial("y", data["n"], pm.Beta("p", 1, 1), observed=data["y"]))
    with pytest.warns(mi.ModinfWarning, match="change over one unit"):
        found = mi.effects(mi.fit_ml(trials, {"y": [1, 4, 2, 3], "n": [5, 8, 6, 6]}))
    assert found.loc["n", "estimate"] == close(10 / 25)
