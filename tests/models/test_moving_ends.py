"""Families whose limits, or whose supports, need care."""

import numpy as np
import pytest
from oracles import close
from scipy import stats

import modinf_pymc as mi

FIVE_TRIALS = mi.Model("beta_binomial", fixed={"n": 5})


@pytest.mark.parametrize(("y", "limits"), [(0, [0, np.inf]), (5, [np.inf, 0])])
def test_a_beta_binomial_of_no_or_all_successes(y, limits):
    fit = mi.fit_ml(FIVE_TRIALS, [y] * 3)
    assert (list(fit.params), mi.predict(fit).mean()) == (limits, pytest.approx(y, abs=1e-4))


@pytest.mark.parametrize("y", [[0, 0, 5, 5, 5], [0, 5]])
def test_a_beta_binomial_of_all_or_nothing(y):
    predictive = mi.predict(mi.fit_ml(FIVE_TRIALS, y))
    assert (predictive.mean(), predictive.sd()) == close((np.mean(y), np.std(y)), 1e-4)


def test_a_generalised_pareto_with_xi_fixed_at_minus_1_is_a_uniform():
    fit = mi.fit_ml(mi.Model("generalized_pareto", fixed={"xi": -1}), [0.1, 0.5, 0.8, 1.2, 1.9, 2])
    assert fit.status != "unbounded"
    assert fit.loglik == close(-6 * np.log(2), 1e-4)


def test_group_effects_are_found_where_effects_of_0_leave_rows_outside_the_support():
    g, scales = np.repeat(np.arange(15), 8), np.exp(np.random.default_rng(0).normal(0, 0.8, 15))
    y = stats.genpareto(-0.2, 0, scales[g]).rvs(random_state=0)
    fit = mi.fit_ml(mi.Model("generalized_pareto", "y ~ (1 | g)"), {"y": y, "g": g})
    intercept, xi, sd = fit.params
    grid = np.linspace(-4, 4, 8001)
    joint = stats.genpareto(xi, 0, np.exp(intercept + grid[:, None])).logpdf(y[:8]).sum(axis=1) - grid**2 / 2 / sd**2
    assert fit.group_effects["mode"].iloc[0] == pytest.approx(grid[joint.argmax()], abs=1e-3)
    assert np.isfinite(mi.predict(fit, {"g": [0]}).mean()).all()
