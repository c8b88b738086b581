"""Closed forms, against numerical integration of SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from oracles import COIN, FLIPS, KICKS, close, log_density
from scipy import integrate, special, stats

import modinf_pymc as mi

Y = [1.2, 0.4, 3.1, 2.2]
# For each pair with one parameter: the model, data, prior, likelihood, and the parameter's range.
PAIRS = {
    "bernoulli": (COIN, FLIPS, stats.beta(2, 3), stats.bernoulli, (0, 1)),
    "binomial": (
        mi.Model("binomial", fixed={"n": 5}, priors={"p": "Uniform(0, 1)"}),
        [1, 4, 2],
        stats.uniform(),
        lambda p: stats.binom(5, p),
        (0, 1),
    ),
    "geometric": (mi.Model("geometric", priors={"p": "Beta(2, 3)"}), [1, 4, 2], stats.beta(2, 3), stats.geom, (0, 1)),
    "poisson": (
        mi.Model("poisson", priors={"mu": "Gamma(2, 3)"}),
        [1, 4, 2],
        stats.gamma(2, scale=1 / 3),
        stats.poisson,
        (0, 30),
    ),
    "exponential": (
        mi.Model("exponential", priors={"lam": "Exponential(2)"}),
        Y,
        stats.expon(scale=0.5),
        lambda v: stats.expon(scale=1 / v),
        (0, 30),
    ),
    "mean": (
        mi.Model("normal", fixed={"variance": 4}, priors={"mu": "Normal(1, 3)"}),
        Y,
        stats.norm(1, 3),
        lambda v: stats.norm(v, 2),
        (-30, 30),
    ),
    "log mean": (
        mi.Model("lognormal", fixed={"sigma": 0.5}, priors={"mu": "Normal(1, 1)"}),
        Y,
        stats.norm(1, 1),
        lambda v: stats.lognorm(0.5, scale=np.exp(v)),
        (-9, 9),
    ),
    "variance": (
        mi.Model("normal", fixed={"mu": 1}, priors={"variance": "InverseGamma(5, 2)"}),
        Y,
        stats.invgamma(5, scale=2),
        lambda v: stats.norm(1, v**0.5),
        (0, 400),
    ),
    "tau": (
        mi.Model("normal", fixed={"mu": 1}, priors={"tau": "Gamma(3, 2)"}),
        Y,
        stats.gamma(3, scale=0.5),
        lambda v: stats.norm(1, v**-0.5),
        (0, 30),
    ),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_one_parameter_against_integration(pair):
    model, y, prior, likelihood, ends = PAIRS[pair]
    nodes, weights = special.roots_legendre(1500)
    grid, weights = ends[0] + (nodes + 1) / 2 * np.ptp(ends), weights / 2 * np.ptp(ends)
    before = weights * prior.pdf(grid)
    joint = before * np.exp(sum(log_density(likelihood(grid), value) for value in y))
    after, found = joint / joint.sum(), mi.exact(model, y)
    name, mean = next(iter(model.priors)), after @ grid
    assert [found.log_evidence, found.mean[name], found.sd[name]] == close(
        [np.log(joint.sum()), mean, np.sqrt(after @ (grid - mean) ** 2)]
    )
    assert found.mode.to_dict() == close(mi.fit_map(model, y).params.to_dict())
    for predictive, mass in ((mi.predict(found, seed=1), after), (mi.prior_predictive(model, seed=1), before)):
        assert [predictive.prob(1), predictive.cdf(2)] == close(
            [mass @ np.exp(log_density(likelihood(grid), 1)), mass @ likelihood(grid).cdf(2)], 1e-5
        )
        assert abs((predictive.draws() <= 1).mean() - predictive.cdf(1)) < 4.5 * 0.5 / np.sqrt(4000)
        low, high = predictive.interval(0.8)
        assert predictive.cdf(high) - predictive.cdf(low - 1e-9) >= 0.8 - 1e-6
    assert mi.predict(found).mean() == close(after @ likelihood(grid).mean())


def test_worked_cases():
    coin = mi.exact(COIN, FLIPS)
    assert coin.marginal("p").args == (9, 6)
    assert [coin.mean["p"], coin.mode["p"], coin.log_evidence] == close([0.6, 8 / 13, -7.31421989], 1e-9)
    assert mi.exact(mi.Model("poisson", priors={"mu": "Gamma(1, 1)"}), KICKS).log_evidence == close(
        -208.69687433, 1e-10
    )


def test_dirichlet():
    found = mi.exact(mi.Model("categorical", priors={"p": "Dirichlet([2, 1, 3])"}), list("abacca"))
    assert found.mean.to_dict() == close({"p[a]": 5 / 12, "p[b]": 2 / 12, "p[c]": 5 / 12})
    assert found.mode.tolist() == close([4 / 9, 1 / 9, 4 / 9])
    assert found.log_evidence == close(stats.dirichlet_multinomial([2, 1, 3], 6).logpmf([3, 1, 2]) - np.log(60))
    assert mi.predict(found).prob(["c", "b"]) == close([5 / 12, 2 / 12])


def test_a_flat_prior_has_a_posterior_but_no_evidence():
    model = mi.Model("normal", fixed={"sigma": 1}, priors={"mu": "Flat()"})
    found = mi.exact(model, [1, 2, 3])
    assert [found.mean["mu"], found.sd["mu"] ** 2] == close([2, 1 / 3])
    for refused in (lambda: found.log_evidence, lambda: mi.evidence(found), lambda: mi.prior_predictive(model)):
        with pytest.raises(mi.SpecError, match=r"improper prior: mu ~ Flat\(\)"):
            refused()


@pytest.mark.parametrize(
    "spread",
    [
        {"variance": "InverseGamma(3, 2)", "mu": "Normal(1, sqrt(variance / 4))"},
        {"tau": "Gamma(3, 2)", "mu": "Normal(1, tau=4 * tau)"},
        {"variance": "InverseGamma(3, 2)", "mu": "Normal(1, sigma / 2)"},
    ],
)
def test_normal_inverse_gamma(spread):
    model = mi.Model("normal", priors=spread)
    found = mi.exact(model, Y)

    def marginal(y):
        return stats.multivariate_t(np.ones(len(y)), 2 / 3 * (np.eye(len(y)) + 0.25), df=6).logpdf(y)

    assert found.log_evidence == close(marginal(Y), 1e-12)
    assert mi.predict(found).logprob(0.7) == close(marginal([*Y, 0.7]) - marginal(Y), 1e-12)
    assert mi.prior_predictive(model).logprob(0.7) == close(marginal([0.7]), 1e-12)
    assert found.mode.to_dict() == close(mi.fit_map(model, Y).params.to_dict())
    assert found.marginal("sigma").moment(2) == close(
        integrate.quad(lambda s: s**2 * found.marginal("sigma").pdf(s), 0, np.inf)[0]
    )


@pytest.mark.parametrize("name", ["sigma", "variance", "tau"])
def test_flat_priors_on_a_spread_give_the_ml_mode(name):
    found = mi.exact(mi.Model("normal", priors={"mu": "Flat()", name: "HalfFlat()"}), [*Y, 5, 6])
    assert found.mode["sigma"] == close(np.std([*Y, 5, 6]))


def test_a_regression_prior_is_not_centred_in_secret():
    model = mi.Model("normal", "y ~ x", fixed={"sigma": 1}, priors={"Intercept": "Normal(0, 1)", "x": "Normal(0, 10)"})
    data = {"x": [10, 11, 12], "y": [20, 22, 24]}
    assert mi.exact(model, data).mean.tolist() == close([0.00177878, 1.99978439], 0, 1e-8)
    assert mi.fit_map(model, data).params.tolist() == close([0.00177878, 1.99978439], 0, 1e-8)
    assert mi.verify(mi.sample(model, data, seed=1)).passed


def test_known_variances_offsets_and_weights():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=6),
            "y": rng.lognormal(size=6),
            "s": rng.uniform(1, 2, 6),
            "o": rng.normal(size=6),
            "w": [1, 2, 1, 3, 0, 1],
        }
    )
    model = mi.Model(
        "normal",
        "log(y) ~ x + offset(o)",
        fixed={"sigma": "s"},
        weights="w",
        priors={"Intercept": "Normal(1, 2)", "x": "Normal(0, 3)"},
    )
    rows = frame.loc[frame.index.repeat(frame.w)]
    cov = np.diag(rows.s**2) + 4 + 9 * np.outer(rows.x, rows.x)
    assert mi.exact(model, frame).log_evidence == close(
        stats.multivariate_normal(1 + rows.o, cov).logpdf(np.log(rows.y)) - np.log(rows.y).sum(), 1e-12
    )


def radiata(column):
    priors = {
        "tau": "Gamma(3, 180000)",
        "Intercept": "Normal(3000, tau=0.06 * tau)",
        column: "Normal(185, 1 / sqrt(6 * tau))",
    }
    return mi.Model("normal", f"y ~ {column}", priors=priors)


@pytest.mark.parametrize(("key", "column"), [("model1", "x_c"), ("model2", "z_c")])
def test_radiata_pine(reference, key, column):
    data, expected = reference("radiata_pine")
    found, expected = mi.exact(radiata(column), data), expected[key]
    assert found.log_evidence == close(expected["log_evidence"], 0, 1e-9)
    assert found.mean[:3].tolist() == close(list(expected["posterior_mean"].values()), 1e-10)
    assert found.sd[:3].tolist() == close(list(expected["posterior_sd"].values()), 1e-10)
    posterior = mi.sample(radiata(column), data, seed=1)
    assert mi.verify(posterior).passed
    assert mi.evidence(posterior, method="bridge", seed=1).log_evidence == close(expected["log_evidence"], 0, 0.03)


@pytest.mark.parametrize(
    "model",
    [
        mi.Model("weibull"),
        mi.Model("exponential", priors={"lam": "HalfNormal(1)"}),
        mi.Model("normal", priors={"mu": "Normal(0, 1)", "variance": "InverseGamma(2, 2)"}),
        mi.Model("normal", priors={"mu": "Normal(0, variance)", "variance": "InverseGamma(2, 2)"}),
        mi.Model("normal", priors={"mu": "Normal(0, sigma)", "sigma": "InverseGamma(2, 2)"}),
    ],
)
def test_near_misses_are_not_taken_for_conjugate(model):
    with pytest.raises(mi.NotConjugateError, match="no closed-form"):
        mi.exact(model, Y)


def test_an_improper_posterior_is_refused():
    with pytest.raises(mi.FitError, match="improper"):
        mi.exact(mi.Model("normal", priors={"mu": "Flat()", "sigma": "HalfFlat()"}), [5, 5, 5])
