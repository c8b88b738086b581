"""Regression by ML, penalised ML and MAP."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import LINE, close, maximise
from scipy import optimize, special, stats
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

import modinf_pymc as mi


def predictors(n=200, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(2, 1, n), "z": rng.uniform(0, 3, n), "g": rng.choice(list("abc"), n)})
    design = np.column_stack([np.ones(n), frame.x, frame.g == "b", frame.g == "c"]).astype(float)
    return rng, frame, design, design @ [-0.4, 0.4, 0.3, -0.5]


def test_line():
    fit = mi.fit_ml(mi.Model("normal", "y ~ x"), LINE)
    assert fit.params.to_dict() == close({"Intercept": 1.4, "x": 0.8, "sigma": 0.84852814}, 1e-8)
    assert (fit.n_params, fit.aic, fit.bic) == (3, close(18.546865, 1e-8), close(17.37517873, 1e-9))


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 1)", "bs(x, degree=1)", "I(2 * center(x))"])
def test_new_rows_reuse_the_training_transform(term):
    fit = mi.fit_ml(mi.Model("normal", f"y ~ {term}"), LINE)
    assert mi.predict(fit, {"x": [10]}).mean() == close([9.4])
    assert mi.predict(fit, {"x": [-3, 10, 50]}).mean()[1] == close(9.4)


def test_a_spline_says_when_it_extrapolates():
    fit = mi.fit_ml(mi.Model("normal", "y ~ bs(x, df=3)"), LINE)
    assert "past the range" not in " ".join(mi.predict(fit, {"x": [2.5]}).notes)
    assert "past the range" in mi.predict(fit, {"x": [10]}).notes[0]


def test_a_polynomial_needs_enough_distinct_values():
    with pytest.raises(mi.DataError, match="more than 5 distinct"):
        mi.fit_map(mi.Model("normal", "y ~ poly(x, 5)"), LINE)


def test_ridge():
    model = mi.Model("normal", "y ~ 0 + x", fixed={"sigma": 1})
    assert mi.fit_ml(model, {"x": [1, 2, 3], "y": [1, 2, 3]}, penalty=2).params["x"] == close(0.875)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_ridge_acts_on_the_users_scale_and_spares_the_intercept(unit):
    rng, frame, _, eta = predictors(40)
    frame = frame.assign(x=frame.x * unit, y=eta + rng.normal(size=40), twin=frame.z)
    fit = mi.fit_ml(mi.Model("normal", "y ~ x + z + twin", fixed={"sigma": 1}), frame, penalty=3)
    x = (frame[["x", "z", "twin"]] - frame[["x", "z", "twin"]].mean()).to_numpy()
    assert (fit.status, fit.params.to_numpy()[1:]) == (
        "ok",
        close(np.linalg.solve(x.T @ x + 3 * np.eye(3), x.T @ frame.y)),
    )


def test_lasso_by_laplace_priors_equals_scikit_learn():
    from sklearn.linear_model import Lasso

    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 5))
    frame = pd.DataFrame(x, columns=list("abcde")).assign(y=x @ [2, 0, -1, 0, 0] + rng.normal(size=60))
    model = mi.Model(
        "normal",
        "y ~ a + b + c + d + e",
        fixed={"sigma": 1},
        priors={"Intercept": "Flat()", "coefficients": "Laplace(0, 1 / 12)"},
    )
    fit, peer = mi.fit_map(model, frame), Lasso(12 / 60, tol=1e-14).fit(x, frame.y)
    assert (peer.coef_ == 0).any()
    assert (fit.status, fit.params.tolist()) == ("ok", close([peer.intercept_, *peer.coef_], abs=1e-8))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_quasi_separation(link):
    with pytest.warns(mi.ModinfWarning, match="separation on x"):
        fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x", link=link), {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 1]})
    assert (fit.status, fit.params["x"], fit.loglik) == ("boundary", np.inf, close(np.log(4 / 27), 1e-9))
    assert np.isfinite(fit.stderr["Intercept"])
    assert mi.predict(fit, {"x": [0, 1]}).prob(1) == close([1 / 3, 1])


@pytest.mark.parametrize("n", [6, 2000])
def test_complete_separation(n):
    x = np.random.default_rng(0).normal(size=n)
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x"), {"x": x, "y": x > 0.2})
    assert (fit.status, fit.params["x"], fit.loglik) == ("boundary", np.inf, close(0, abs=1e-8))


def test_a_level_with_only_zero_counts():
    rng, frame, _, eta = predictors(3000)
    fit = mi.fit_ml(mi.Model("poisson", "y ~ x + g"), frame.assign(y=rng.poisson(np.exp(eta)) * (frame.g != "c")))
    assert (fit.status, fit.params["g[T.c]"]) == ("boundary", -np.inf)
    assert fit.stderr.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("other", [lambda x: 2 * x, lambda x: 1e9 * x + 0.1, lambda x: x / 3 + 1e6])
def test_collinear_columns_are_named(other):
    rng, frame, _, eta = predictors(50)
    frame = frame.assign(twin=other(frame.x), y=eta + rng.normal(size=50))
    with pytest.warns(mi.ModinfWarning, match="x and twin"):
        fit = mi.fit_ml(mi.Model("normal", "y ~ z + x + twin"), frame)
    plain = mi.fit_ml(mi.Model("normal", "y ~ z + x"), frame)
    assert (fit.status, fit.aic, fit.stderr["z"]) == ("unidentified", close(plain.aic), close(plain.stderr["z"]))


def test_unseen_levels_and_missing_columns_are_named():
    fit = mi.fit_ml(mi.Model("normal", "y ~ g"), {"g": list("aabb"), "y": [1, 2, 4, 6]})
    assert mi.predict(fit, {"g": ["b"]}).mean() == close([5])
    with pytest.raises(mi.DataError, match="'c'"):
        mi.predict(fit, {"g": ["a", "c"]})
    with pytest.raises(mi.DataError, match="no column 'g'"):
        mi.predict(fit, {"h": ["a"]})


@pytest.mark.parametrize(
    "terms",
    [
        "x * g",
        "0 + g + g:x",
        "(x + z + g) ** 2 - x:z",
        "g / x",
        "poly(x, 3) + log(z)",
        "bs(z, df=5)",
        "0 + cr(z, df=4)",
        "C(g, Sum) + I(x ** 2)",
        "C(g, Treatment('b')) + np.sqrt(z)",
        "C(g, levels=['c', 'a', 'b'])",
        "`größe cm` + exp(`größe cm`) - 1",
    ],
)
def test_columns_and_names_are_formulaics(terms):
    import formulaic

    rng, frame, _, eta = predictors(80)
    frame = frame.assign(y=eta + rng.normal(size=80), **{"größe cm": frame.z})
    matrix = formulaic.model_matrix(terms, frame)
    fit = mi.fit_ml(mi.Model("normal", f"y ~ {terms}"), frame)
    assert fit.params.drop("sigma").to_dict() == close(sm.OLS(frame.y, pd.DataFrame(matrix)).fit().params.to_dict())


def test_columns_may_be_named_like_functions_and_keywords():
    data = {"log": LINE["x"], "class": LINE["y"]}
    assert mi.fit_ml(mi.Model("normal", "class ~ I(log)"), data).params["I(log)"] == close(0.8)
    with pytest.raises(mi.SpecError, match="both be named 'sigma'"):
        mi.fit_ml(mi.Model("normal", "y ~ sigma"), {"sigma": LINE["x"], "y": LINE["y"]})


def glm(family, y, x, **options):
    return sm.GLM(y, x, family, **options).fit(tol=1e-13, maxiter=500)


def newton(model):
    return model.fit(model.fit(method="bfgs", maxiter=500, disp=0).params, method="newton", tol=1e-12, disp=0)


links, families = sm.families.links, sm.families
PEERS = {
    "normal": ({}, lambda r, e: r.normal(e), lambda y, x: sm.OLS(y, x).fit()),
    "normal log": (
        {"link": "log"},
        lambda r, e: r.normal(np.exp(e), 0.3),
        lambda y, x: sm.GLM(y, x, families.Gaussian(links.Log())).fit(np.zeros(4), tol=1e-13),
    ),
    "lognormal": ({}, lambda r, e: r.lognormal(e), lambda y, x: sm.OLS(np.log(y), x).fit()),
    "bernoulli": ({}, lambda r, e: r.binomial(1, special.expit(e)), lambda y, x: newton(sm.Logit(y, x))),
    "bernoulli probit": (
        {"link": "probit"},
        lambda r, e: r.binomial(1, special.ndtr(e)),
        lambda y, x: newton(sm.Probit(y, x)),
    ),
    "bernoulli cloglog": (
        {"link": "cloglog"},
        lambda r, e: r.binomial(1, special.expit(e)),
        lambda y, x: glm(families.Binomial(links.CLogLog()), y, x),
    ),
    "binomial": (
        {"fixed": {"n": 7}},
        lambda r, e: r.binomial(7, special.expit(e)),
        lambda y, x: glm(families.Binomial(), np.c_[y, 7 - y], x),
    ),
    "geometric": (
        {},
        lambda r, e: r.geometric(special.expit(e)),
        lambda y, x: glm(families.Binomial(), np.c_[np.ones(len(y)), y - 1], x),
    ),
    "poisson": ({}, lambda r, e: r.poisson(np.exp(e)), lambda y, x: newton(sm.Poisson(y, x))),
    "poisson identity": (
        {"link": "identity"},
        lambda r, e: r.poisson(5 + e),
        lambda y, x: glm(families.Poisson(links.Identity()), y, x),
    ),
    "poisson sqrt": (
        {"link": "sqrt"},
        lambda r, e: r.poisson((3 + e) ** 2),
        lambda y, x: glm(families.Poisson(links.Sqrt()), y, x),
    ),
    "negative_binomial": (
        {},
        lambda r, e: r.poisson(r.gamma(2, np.exp(e + 1) / 2)),
        lambda y, x: newton(sm.NegativeBinomialP(y, x)),
    ),
    "zero_inflated_poisson": (
        {},
        lambda r, e: r.poisson(np.exp(e + 1)) * (r.random(len(e)) < 0.7),
        lambda y, x: newton(sm.ZeroInflatedPoisson(y, x)),
    ),
    "exponential": ({}, lambda r, e: r.exponential(np.exp(e)), lambda y, x: glm(families.Gamma(links.Log()), y, x)),
    "gamma": ({}, lambda r, e: r.gamma(3, np.exp(e) / 3), lambda y, x: glm(families.Gamma(links.Log()), y, x)),
    "gamma inverse": (
        {"link": "inverse"},
        lambda r, e: r.gamma(3, 1 / (3 + e) / 3),
        lambda y, x: glm(families.Gamma(), y, x),
    ),
    "beta": (
        {},
        lambda r, e: r.beta(9 * special.expit(e), 9 * special.expit(-e)),
        lambda y, x: newton(BetaModel(y, x)),
    ),
    "student_t": ({}, lambda r, e: e + r.standard_t(3, len(e)), lambda y, x: newton(TLinearModel(y, x))),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", PEERS)
def test_ml_agrees_with_statsmodels(case, seed):
    options, draw, peer = PEERS[case]
    rng, frame, design, eta = predictors(300, seed)
    y, family = draw(rng, eta), case.split()[0]
    fit = mi.fit_ml(mi.Model(family, "y ~ x + g", **options), frame.assign(y=y))
    with warnings.catch_warnings(action="ignore"):
        other = peer(y, design)
    first = int(family == "zero_inflated_poisson")
    assert (fit.status, fit.params.to_numpy()[:4]) == ("ok", close(other.params[first : first + 4], abs=1e-6))
    if family not in ("lognormal", "geometric", "exponential", "gamma") and case != "normal log":  # the same density
        assert fit.loglik == close(other.llf, 1e-9)
    if case in (
        "bernoulli",
        "bernoulli probit",
        "binomial",
        "poisson",
        "negative_binomial",
        "beta",
    ):  # observed information
        assert fit.stderr.to_numpy()[:4] == close(other.bse[:4], 1e-5)


def test_laplace_regression_is_least_absolute_deviations():
    rng, frame, design, eta = predictors(101)
    y = eta + rng.laplace(size=101)
    solved = optimize.linprog(
        np.r_[np.zeros(4), np.ones(202)],
        A_eq=np.hstack([design, np.eye(101), -np.eye(101)]),
        b_eq=y,
        bounds=[(None, None)] * 4 + [(0, None)] * 202,
    )
    fit = mi.fit_ml(mi.Model("laplace", "y ~ x + g"), frame.assign(y=y))
    assert (fit.status, fit.params["b"], fit.params["x"]) == ("ok", close(solved.fun / 101, 1e-9), close(solved.x[1]))


def test_offsets_and_fixed_coefficients():
    rng, frame, design, eta = predictors()
    frame = frame.assign(y=rng.poisson(frame.z * np.exp(eta)))
    peer = glm(families.Poisson(), frame.y.to_numpy(), design, offset=np.log(frame.z).to_numpy())
    for model in (
        mi.Model("poisson", "y ~ x + g + offset(log(z))"),
        mi.Model("poisson", "y ~ x + g + log(z)", fixed={"log(z)": 1}),
    ):
        fit = mi.fit_ml(model, frame)
        assert fit.params.to_numpy() == close(peer.params)
        assert mi.predict(fit, frame[:5]).mean() == close(peer.fittedvalues[:5])


def test_formulas_for_further_parameters():
    rng, frame, _, _ = predictors()
    frame = frame.assign(
        y=rng.normal(1 + frame.x, np.exp(0.4 * frame.z)),
        c=rng.poisson(3, 200) * (rng.random(200) < special.expit(frame.x - 1)),
    )
    best = maximise(
        lambda p: stats.norm(p[0] + p[1] * frame.x, np.exp(p[2] + p[3] * frame.z)).logpdf(frame.y).sum(),
        [1, 1, 0.1, 0.4],
    )
    fit = mi.fit_ml(mi.Model("normal", ["y ~ x", "sigma ~ z"]), frame)
    assert fit.params.to_dict() == close(
        dict(zip(["Intercept", "x", "sigma.Intercept", "sigma.z"], best, strict=True)), abs=1e-6
    )
    with warnings.catch_warnings(action="ignore"):
        peer = newton(sm.ZeroInflatedPoisson(frame.c.to_numpy(), np.ones(200), sm.add_constant(frame.x.to_numpy())))
    inflated = mi.fit_ml(mi.Model("zero_inflated_poisson", ["c ~ 1", "psi ~ x"]), frame)
    assert inflated.params[["psi.Intercept", "psi.x", "Intercept"]].to_numpy() == close(peer.params * [-1, -1, 1], 1e-5)


def test_priors_by_column_term_and_for_all_coefficients():
    rng, frame, design, eta = predictors(30)
    priors = {
        "Intercept": "Normal(1, 2)",
        "coefficients": "Normal(0, 0.1)",
        "g": "Normal(0, 3)",
        "g[T.c]": "Normal(-2, 0.5)",
    }
    y = eta + rng.normal(size=30)
    fit = mi.fit_map(mi.Model("normal", "y ~ x + g", priors=priors, fixed={"sigma": 1}), frame.assign(y=y))
    precision = np.diag(1 / np.array([2, 0.1, 3, 0.5]) ** 2)
    cov = np.linalg.inv(design.T @ design + precision)
    assert fit.params.to_numpy() == close(cov @ (design.T @ y + precision @ [1, 0, 0, -2]))
    assert fit.cov.to_numpy() == close(cov)


def test_a_bounded_prior_on_a_coefficient():
    priors = {"Intercept": "Flat()", "x": "HalfFlat()"}
    model = mi.Model("normal", "y ~ x", priors=priors, fixed={"sigma": 1})
    assert mi.fit_map(model, LINE).params.tolist() == close([1.4, 0.8])
    falling = mi.fit_map(model, {"x": LINE["x"], "y": LINE["y"][::-1]})
    assert (falling.status, falling.params.tolist()) == ("boundary", close([3, 0]))


def test_weights_equal_repeated_rows_in_learnt_transforms():
    rng, frame, _, eta = predictors(40)
    frame = frame.assign(y=eta + rng.normal(size=40), w=rng.integers(0, 4, 40))
    formula = "y ~ scale(x) + bs(z, df=4)"
    weighted, repeated = (
        mi.fit_map(mi.Model("normal", formula, weights="w"), frame),
        mi.fit_map(mi.Model("normal", formula), frame.loc[frame.index.repeat(frame.w)]),
    )
    assert weighted.summary().to_numpy() == close(repeated.summary().to_numpy())


@pytest.mark.parametrize(
    ("name", "forward", "slope"),
    [
        ("log", np.log, lambda y: 1 / y),
        ("log10", np.log10, lambda y: 1 / (y * np.log(10))),
        ("log1p", np.log1p, lambda y: 1 / (1 + y)),
        ("sqrt", np.sqrt, lambda y: 0.5 / np.sqrt(y)),
    ],
)
def test_a_transformed_response_is_scored_and_predicted_on_its_own_scale(name, forward, slope):
    from scipy import integrate

    y = np.array([30.0, 35, 40, 52])
    fit, normal = mi.fit_ml(mi.Model("normal", f"{name}(y)"), {"y": y}), stats.norm(forward(y).mean(), forward(y).std())
    predictive = mi.predict(fit, seed=1)
    assert fit.loglik == close((normal.logpdf(forward(y)) + np.log(slope(y))).sum())
    assert predictive.prob([-5, 33]) == close([0, normal.pdf(forward(33)) * slope(33)])
    assert predictive.mean() == close(
        integrate.quad(lambda v: v * normal.pdf(forward(v)) * slope(v), 1, 300, points=[40])[0]
    )
    assert forward(predictive.interval(0.9)) == close(
        stats.t(3, normal.mean(), normal.std() * (5 / 3) ** 0.5).interval(0.9)
    )
    assert stats.kstest(forward(predictive.draws()), normal.cdf).pvalue > 1e-4


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    family=st.sampled_from(["normal", "poisson", "bernoulli", "gamma"]),
    power=st.integers(-9, 9),
    origin=st.floats(-1e6, 1e6),
    seed=st.integers(0, 99),
)
def test_units_origin_and_row_order_leave_the_maximum_unchanged(family, power, origin, seed):
    rng, frame, _, eta = predictors(60, seed)
    frame, model = frame.assign(y=PEERS[family][1](rng, eta)), mi.Model(family, "y ~ x + z + g")
    moved = frame.assign(x=(frame.x + origin) * 10.0**power).iloc[rng.permutation(60)]
    plain, other = mi.fit_ml(model, frame), mi.fit_ml(model, moved)
    assert (other.status, other.loglik) == (plain.status, close(plain.loglik, 1e-8))


def test_warpbreaks(reference):
    data, expected = reference("warpbreaks_poisson")
    fit = mi.fit_ml(mi.Model("poisson", "breaks ~ wool + C(tension, levels=['L', 'M', 'H'])"), data)
    assert fit.params.tolist() == close(list(expected["estimate"].values()), 1e-8)
    assert fit.stderr.tolist() == close(list(expected["se"].values()))
    assert [fit.aic, fit.bic] == close([expected["aic"], expected["bic"]], 1e-10)


POLYNOMIAL = "y ~ x + " + " + ".join(f"I(x ** {power})" for power in range(2, 11))


@pytest.mark.parametrize(
    ("folder", "formula", "digits"),
    [("nist_longley", "y ~ x1 + x2 + x3 + x4 + x5 + x6", 8), ("nist_filip", POLYNOMIAL, 6)],
)
def test_nist(reference, folder, formula, digits):
    data, expected = reference(folder)
    fit = mi.fit_ml(mi.Model("normal", formula), data)
    assert (fit.status, fit.params.tolist()) == (
        "ok",
        close([*expected["estimate"].values(), expected["sigma_ml"]], 10.0**-digits),
    )
    assert fit.stderr.to_numpy()[:-1] * expected["residual_sd"] / expected["sigma_ml"] == close(
        list(expected["se"].values()), 10.0**-digits
    )


def test_nist_wampler1_fits_exactly():
    x = np.arange(21)
    model = mi.Model("normal", POLYNOMIAL.split(" + I(x ** 6)")[0])
    fit = mi.fit_ml(model, {"x": x, "y": np.polyval(np.ones(6), x)})
    assert (fit.status, fit.params.tolist()) == ("unbounded", close([1] * 6 + [0], 1e-7))


@pytest.mark.parametrize("family", ["normal", "laplace", "lognormal", "gamma", "weibull"])
def test_an_exact_fit_up_to_rounding_is_unbounded(family):
    x = np.linspace(0.1, 3, 50)
    y = 0.1 * x + 0.3 if family in ("normal", "laplace") else np.exp(0.1 * x + 0.3)
    assert mi.fit_ml(mi.Model(family, "y ~ x"), {"x": x, "y": y}).status == "unbounded"
    assert mi.fit_ml(mi.Model(family, "y ~ x"), {"x": x, "y": y + 1e-3 * np.cos(40 * x)}).status == "ok"
