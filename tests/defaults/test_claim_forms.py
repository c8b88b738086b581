"""`check_derivation` fails no right claim: not for its own rounding error, nor for a form that it cannot read."""

import numpy as np
import pymc as pm
import pytest
import sympy
import sympy.stats
from oracles import LINE

import modinf_pymc as mi

N, P = sympy.symbols("n p")
COIN = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
RIDGE = mi.Model("normal", "y ~ x", fixed={"sigma": 1}, priors={"Intercept": "Normal(0, 1)", "x": "Normal(0, 1)"})


@pytest.mark.parametrize(
    ("model", "data", "vary", "claim"),
    [
        (mi.Model("poisson"), [0], {"mu": (1e-6, 1e6)}, "-sum(x) / mu ** 2"),
        (mi.Model("exponential", "censored(t, e)"), {"t": [1.0], "e": [0]}, {"lam": (50, 500)}, "-sum(e) / lam ** 2"),
        (mi.Model("categorical", levels=list("abc")), None, None, lambda counts, p: np.diag(-counts / p**2)),
    ],
)
def test_a_right_hessian_passes_where_its_terms_cancel(model, data, vary, claim):
    assert mi.check_derivation(model, data, vary=vary, claims={"hessian": claim}, seed=3).passed


@pytest.mark.parametrize(("data", "claim"), [([0], "-1e-5 / mu ** 2"), ([3], "-1.00001 * sum(x) / mu ** 2")])
def test_a_hessian_that_is_slightly_wrong_fails(data, claim):
    report = mi.check_derivation(mi.Model("poisson"), data, claims={"hessian": claim}, seed=1)
    assert report.table.loc["hessian", "verdict"] == "fail"


@pytest.mark.parametrize(
    ("kind", "claim", "form"),
    [
        ("ml", r"\frac{\sum_i x_i}{n}", "LaTeX"),
        ("ml", "sum(x^{2}) / n", "LaTeX"),
        ("ml", "p = sum(x) / n", "an equation"),
        ("ml", "Sum(x[i], (i, 1, n)) / n", "SymPy's printed form"),
        ("ml", sympy.Eq(P, 3 / N), "an equation"),
        ("ml", sympy.Function("f")(N), "SymPy expression"),
        ("ml", lambda: 3 / N, "SymPy expression"),
        ("posterior", 2 * sympy.stats.Beta("B", 5, 4), "sympy.stats"),
        ("posterior", sympy.stats.Rayleigh("B", 5), "sympy.stats"),
        ("posterior", lambda: pm.Beta.dist(5, 4), "PyMC"),
    ],
)
def test_a_form_that_is_not_read_is_named(kind, claim, form):
    with pytest.raises(mi.SpecError, match=form):
        mi.check_derivation(COIN, [1, 1, 0, 1], claims={kind: claim})


def test_a_matrix_of_variances_is_named_and_the_advice_works():
    matrix = "inv(X.T @ X + eye(2))"
    for claim in (matrix, {"coef": matrix}):
        with pytest.raises(mi.SpecError, match="covariance matrix"):
            mi.check_derivation(RIDGE, LINE, claims={"variance": claim})
    claims = {"variance": f"diag({matrix})", "posterior": f"MvNormal({matrix} @ X.T @ y, {matrix})"}
    assert mi.check_derivation(RIDGE, LINE, claims=claims, seed=1).passed


def test_sympy_matrices_are_checked():
    x, y = sympy.MatrixSymbol("X", N, 2), sympy.MatrixSymbol("y", N, 1)
    claim = (x.T * x + sympy.Identity(2)).inv() * x.T * y
    report = mi.check_derivation(RIDGE, LINE, claims={"map": claim, "ml": claim}, seed=1)
    assert report.table["verdict"].tolist() == ["pass", "fail"]
