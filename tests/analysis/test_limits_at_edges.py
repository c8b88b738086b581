"""Answers from a fit in which every parameter is infinite or loose, while some of their combinations are not."""

import numpy as np
import pandas as pd
import pytest
from oracles import close
from scipy import optimize, stats

import modinf_pymc as mi

RNG = np.random.default_rng(0)
X = RNG.normal(size=150)
GRADES = pd.DataFrame({"x": X, "k": np.digitize(X + RNG.logistic(size=150), [-1, 0.5, 2])})


def test_a_baseline_of_zeros_leaves_the_other_level_its_mean():
    fit = mi.fit_ml(mi.Model("poisson", "y ~ g"), {"g": list("aaabbb"), "y": [0, 0, 0, 2, 3, 4]})
    found = mi.intervals(fit, "mean()", at={"g": ["a", "b"]})
    assert (found["estimate"].tolist(), found["stderr"].iloc[1]) == (close([0, 3]), close(1, 1e-5))
    assert mi.effects(fit, method="wald")["estimate"].item() == close(3, 1e-5)


def test_tied_rows_at_a_separating_value_keep_their_share():
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x"), {"x": [1, 2, 3, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1, 1]})
    assert mi.intervals(fit, "mean()", at={"x": [1, 3, 5]}, method="wald")["estimate"].tolist() == close([0, 2 / 3, 1])


@pytest.mark.parametrize("levels", [[9, 0, 1, 2, 3], [0, 1, 2, 3, 9]], ids=["first", "last"])
def test_an_empty_label_leaves_the_others_their_probabilities_and_effects(levels):
    fit, without = (mi.fit_ml(mi.Model("categorical", "k ~ x", levels=own), GRADES) for own in (levels, None))
    asked, numbers = [f"prob({label})" for label in range(4)], ["estimate", "stderr"]
    found, right = (mi.intervals(own, asked, at={"x": [0]})[numbers].to_numpy() for own in (fit, without))
    assert found == close(right, 1e-4)
    found, right = (mi.effects(own, method="wald").loc["x"].loc[[0, 1, 2, 3], numbers] for own in (fit, without))
    assert found.to_numpy() == close(right.to_numpy(), 1e-4)


def test_the_uncertainty_of_a_separated_ordinal_fit_stays_near_its_estimate():
    fit = mi.fit_ml(mi.Model("ordinal", "k ~ x + z"), GRADES.assign(z=GRADES.k >= 2))
    rows = {"x": [0, 0], "z": [False, True]}
    plain, wider = (mi.predict(fit, rows, uncertainty=own, seed=1).prob([[0], [1], [2], [3]]) for own in (False, True))
    assert wider == pytest.approx(plain, abs=2 / len(GRADES))  # no more than two further rows could move it


def test_a_tail_past_the_fitted_end_of_the_support_is_not_certainly_0():
    y = stats.genpareto(-0.3).rvs(80, random_state=1)
    fit = mi.fit_ml(mi.Model("generalized_pareto"), y)

    def drop(p):
        def at(xi):  # the scale at which P(Y > 3.5) is p
            return fit.loglik - stats.genpareto.logpdf(y, xi, scale=3.5 / stats.genpareto.isf(p, xi)).sum()

        return optimize.minimize_scalar(at, bounds=(-0.3, 0.2), method="bounded").fun

    upper = optimize.brentq(lambda p: 2 * drop(p) - stats.chi2.ppf(0.95, 1), 1e-3, 0.05)
    row = mi.intervals(fit, "sf(3.5)", method="profile").iloc[0]
    assert (row["estimate"], row["lower"], row["upper"]) == (0, 0, close(upper, 1e-4))
    assert "no standard error" in mi.intervals(fit, "sf(3.5)", method="wald")["notes"].item()


def test_a_tail_past_the_end_of_a_uniform():
    fit = mi.fit_ml(mi.Model("uniform", fixed={"lower": 0}), [0.2, 0.5, 0.6, 0.9, 1.0])
    farthest = 0.05 ** (-1 / 5)
    found = mi.intervals(fit, ["sf(1.2)", "sf(1.8)", "sf(3)", "cdf(-1)"])
    assert found["upper"].tolist() == close([1 - 1.2 / farthest, 1 - 1.8 / farthest, 0, 0], 1e-4)


def test_a_moment_that_may_not_exist_has_an_open_end():
    y = stats.genpareto(0.3).rvs(20, random_state=3)
    fit = mi.fit_ml(mi.Model("generalized_pareto"), y)
    at_half = stats.genpareto.logpdf(y, *stats.genpareto.fit(y, f0=0.5, floc=0)).sum()
    assert fit.params["xi"] < 0.5
    assert 2 * (fit.loglik - at_half) < stats.chi2.ppf(0.95, 1)
    assert mi.intervals(fit, "sd()", method="profile")["upper"].item() == np.inf


def test_an_irregular_shape_is_carried_into_every_answer():
    fit = mi.fit_ml(mi.Model("generalized_pareto"), stats.genpareto(-0.7).rvs(200, random_state=2))
    assert fit.status == "ok"
    assert all("not asymptotically normal" in note for note in mi.intervals(fit)["notes"])


def test_a_probability_that_rounds_to_1_keeps_its_interval():
    rng = np.random.default_rng(0)
    x = 3 * rng.normal(size=60)
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x"), {"x": x, "y": 3 * x + rng.logistic(size=60) > 0})
    found = mi.intervals(fit, "mean()", at={"x": [25, 30, 40]})
    assert found[["lower", "upper"]].to_numpy() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("fit", [mi.fit_ml, mi.fit_map])
def test_a_fit_with_nothing_free_has_no_intervals(fit):
    assert mi.intervals(fit(mi.Model("poisson", fixed={"mu": 3}), [1, 2, 3])).empty


def test_an_infinite_mean_has_a_note():
    fit = mi.fit_ml(mi.Model("generalized_pareto"), stats.genpareto(2).ppf(np.arange(1, 40) / 40))
    with pytest.warns(mi.ModinfWarning, match="infinite at the estimate"):
        assert mi.intervals(fit, "mean()")["estimate"].item() == np.inf
