"""A large regression's Hessian is built row by row. It must be the one that differences of the gradient give."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import modinf_pymc as mi
from modinf_pymc._backend import hessian, objective
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.problem import MAP, ML, POSTERIOR, Target
from modinf_pymc._inference.optimise.scaling import make_problem

N, TERMS, slow = 150, "a + b + c", pytest.mark.slow


def rows(n=N):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    eta = 0.3 + frame @ [0.5, -0.3, 0.1]
    return frame.assign(
        real=eta + rng.normal(size=n),
        other=eta + rng.normal(size=n),
        time=rng.weibull(2, n) * np.exp(eta),
        seen=rng.integers(0, 2, n),
        count=rng.poisson(np.exp(eta + 1)) * (rng.random(n) < 0.8),
        yes=(rng.logistic(size=n) < eta).astype(int),
        grade=np.searchsorted([-1, 0, 1], eta + rng.logistic(size=n)),
        times=rng.integers(1, 4, n),
    )


def case(family, formula, goal=ML, marks=slow, **options):
    return pytest.param(mi.Model(family, formula, **options), goal, id=f"{family} {formula} {options}", marks=marks)


@pytest.fixture
def by_rows(monkeypatch):
    """Let small data count as large, and give a list of the Hessians that were built row by row."""
    built = []
    monkeypatch.setattr(objective, "CELLS", 1)
    monkeypatch.setattr(hessian, "ROWS_A_PASS", 64)
    monkeypatch.setattr(objective, "by_rows", lambda *a, **k: built.append(hessian.by_rows(*a, **k)) or built[-1])
    return built


def check_against_differences(model, goal):
    problem = make_problem(bind(model, rows()), goal)
    function, u = objective.Objective([problem]), problem.starts[0] + 0.05 * problem.unit
    function.control(smooth=1.0)
    steps = 1e-5 * np.eye(problem.dim)
    differences = (function.gradient(u - steps)[1] - function.gradient(u + steps)[1]) / 2e-5
    np.testing.assert_allclose(function.information(u[None])[0], differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "goal"),
    [
        case("negative_binomial", f"count ~ {TERMS} + offset(a)", MAP, (), weights="times"),
        case("poisson", [f"count ~ {TERMS}", "psi ~ a"], ML, (), zeros="inflated"),
        case("bernoulli", f"yes ~ {TERMS}", Target("ml", 2.0)),
        case("bernoulli", f"yes ~ {TERMS}", POSTERIOR, link="probit"),
        case("normal", [f"real ~ {TERMS}", "sigma ~ b"], MAP, priors={"a": "HalfNormal(1)"}),
        case("normal", [f"real ~ {TERMS}", "sigma ~ b"], fixed={"c": 0.1}),
        case("normal", f"real ~ {TERMS}", MAP, components=2),
        case("laplace", "real ~ a + c + other", MAP, priors={"coefficients": "Laplace(0, 1)"}),
        case("student_t", f"real ~ {TERMS}", MAP, priors={"coefficients": "Normal(0, sigma)"}),
        case("weibull", [f"censored(time, seen) ~ {TERMS}", "alpha ~ a"]),
        case("gamma", f"time ~ {TERMS}", truncate={"upper": 100}),
        case("ordinal", f"grade ~ {TERMS}", MAP),
        case("categorical", f"grade ~ {TERMS}", MAP),
        case("multivariate_normal", f"columns(real, other) ~ {TERMS}"),
    ],
)
def test_row_by_row(model, goal, by_rows):
    check_against_differences(model, goal)
    assert by_rows


@pytest.mark.parametrize(
    ("model", "goal"),
    [
        case("student_t", f"real ~ {TERMS}", MAP, (), priors={"sigma": "Uniform(0, 5 + a**2)"}),
        case("poisson", f"count ~ {TERMS}", link="sqrt"),
    ],
)
def test_rows_that_read_coefficients_in_another_way(model, goal, by_rows):
    check_against_differences(model, goal)
    assert not by_rows


def test_a_wide_regression_agrees_with_statsmodels():
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(3000, 40)) + 5).add_prefix("x")
    y = rng.poisson(np.exp(1 + (x - 5) @ rng.normal(0, 0.1, 40)))
    fit = mi.fit_ml(mi.Model("poisson", "y ~ " + " + ".join(x)), x.assign(y=y))
    other = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(tol=1e-13)
    np.testing.assert_allclose(fit.params, other.params, rtol=1e-7)
    np.testing.assert_allclose(fit.stderr, other.bse, rtol=1e-7)


@pytest.mark.parametrize("gap", [1.0, 0.03, 0.015, 1e-5])
def test_either_factorisation_sees_an_exact_fit_and_a_nearly_exact_one(gap):
    """The columns' condition number is about 4 / gap², and from 10,000 on the whitening is by Householder's method."""
    frame, model = rows().assign(b=lambda own: own.a + gap * own.b), mi.Model("normal", "y ~ a + b")
    line = 3 + 2 * frame.a - frame.b
    assert mi.fit_ml(model, frame.assign(y=line)).status == "unbounded"
    fit = mi.fit_ml(model, frame.assign(y=line + 1e-9 * frame.c))
    other = sm.OLS(frame.c, sm.add_constant(frame[["a", "b"]])).fit()
    assert fit.params["sigma"] == pytest.approx(1e-9 * np.sqrt(other.ssr / N), rel=1e-5)
