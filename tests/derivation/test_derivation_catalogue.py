"""Textbook results all pass, and mutations of them all fail."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize, special, stats

import modinf_pymc as mi


class Entry(NamedTuple):
    model: mi.Model
    vary: dict
    right: dict
    wrong: dict  # a mutation of each right claim


def gamma_ml(x):
    gap = np.log(x.mean()) - np.log(x).mean()
    shape = optimize.brentq(lambda a: np.log(a) - special.digamma(a) - gap, 1e-3, 1e9, rtol=1e-14)
    return {"alpha": shape, "beta": shape / x.mean()}


AB = {"a": (0.2, 10), "b": (0.2, 10), "n": (1, 200)}
ABOVE_ONE = AB | {"a": (1, 10), "b": (1, 10)}
# The normal-inverse-gamma posterior.
CENTRE = "(k * m + sum(x)) / (k + n)"
SHAPE = "(a + n / 2)"
SCALE = "(b + n * var(x) / 2 + k * n * (mean(x) - m) ** 2 / (2 * (k + n)))"
NIG = mi.Model("normal", priors={"mu": "Normal(m, sqrt(variance / k))", "variance": "InverseGamma(a, b)"})
NIG_RANGES = {"m": (-3, 3), "k": (0.1, 5), "a": (2, 6), "b": (0.5, 5), "n": (1, 60)}
PRECISION = "(1 / s**2 + n / 4)"

CATALOGUE = {
    "bernoulli": Entry(
        mi.Model("bernoulli", priors={"p": "Beta(a, b)"}),
        AB,
        {
            "loglik": "sum(x) * log(p) + (n - sum(x)) * log(1 - p)",
            "gradient": "sum(x) / p - (n - sum(x)) / (1 - p)",
            "ml": "sum(x) / n",
            "mean": "(sum(x) + a) / (n + a + b)",
            "variance": "(sum(x) + a) * (n - sum(x) + b) / ((n + a + b) ** 2 * (n + a + b + 1))",
            "prior": "gamma(a + b) / (gamma(a) * gamma(b)) * p ** (a - 1) * (1 - p) ** (b - 1)",
            "posterior": "Beta(a + sum(x), b + n - sum(x))",
            "log_evidence": "betaln(a + sum(x), b + n - sum(x)) - betaln(a, b)",
            "predictive": lambda x, n, a, b, x_new: ((x == x_new).sum() + (a if x_new else b)) / (n + a + b),
        },
        {
            "loglik": "sum(x) * log(1 - p) + (n - sum(x)) * log(p)",
            "gradient": "sum(x) / p + (n - sum(x)) / (1 - p)",
            "ml": "sum(x) / (n + 1)",
            "mean": "(sum(x) + a - 1) / (n + a + b - 2)",
            "variance": "(sum(x) + a) * (n - sum(x) + b) / (n + a + b) ** 3",
            "prior": "p ** (a - 1) * (1 - p) ** (b - 1)",
            "posterior": "Beta(a + n - sum(x), b + sum(x))",
            "log_evidence": "betaln(a + sum(x), b + n - sum(x))",
            "predictive": "(sum(x) + a) / (n + a + b)",
        },
    ),
    "binomial": Entry(
        mi.Model("binomial", fixed={"n": 7}, priors={"p": "Beta(a, b)"}),
        ABOVE_ONE,
        {
            "loglik": "sum(log(choose(7, x)) + x * log(p) + (n_trials - x) * log(1 - p))",
            "map": "(sum(x) + a - 1) / (7 * n + a + b - 2)",
            "predictive": "BetaBinomial(7, a + sum(x), b + 7 * n - sum(x))",
        },
        {
            "loglik": "sum(x * log(p) + (7 - x) * log(1 - p))",
            "map": "(sum(x) + a - 1) / (7 * n + a + b - 1)",
            "predictive": lambda x, n, a, b: stats.binom(7, (a + x.sum()) / (a + b + 7 * n)),
        },
    ),
    "poisson": Entry(
        mi.Model("poisson", priors={"mu": "Gamma(a, b)"}),
        AB | {"a": (0.01, 10)},
        {
            "ml": "mean(x)",
            "map": "max(a + sum(x) - 1, 0) / (b + n)",
            "variance": "(a + sum(x)) / (b + n) ** 2",
            "posterior": lambda x, n, a, b: stats.gamma(a + x.sum(), scale=1 / (b + n)),
            "log_evidence": "a * log(b) - lgamma(a) + lgamma(a + sum(x)) - (a + sum(x)) * log(b + n)"
            " - sum(lgamma(x + 1))",
            "predictive": lambda x, n, a, b, x_new: stats.nbinom.pmf(x_new, a + x.sum(), (b + n) / (b + n + 1)),
        },
        {
            "ml": "sum(x) / (n - 1)",
            "map": "(a + sum(x) - 1) / (b + n)",
            "variance": "(a + sum(x)) / (b + n)",
            "posterior": lambda x, n, a, b: stats.gamma(a + x.sum(), scale=b + n),
            "log_evidence": "a * log(b) - lgamma(a) + lgamma(a + sum(x)) - (a + sum(x)) * log(b + n)",
            "predictive": lambda x, n, a, b, x_new: stats.nbinom.pmf(x_new, a + x.sum(), 1 / (b + n + 1)),
        },
    ),
    "geometric": Entry(
        mi.Model("geometric", priors={"p": "Beta(a, b)"}),
        AB,
        {"ml": "1 / mean(x)", "posterior": "Beta(a + n, b + sum(x) - n)"},
        {"ml": "1 / (1 + mean(x))", "posterior": "Beta(a + n, b + sum(x))"},
    ),
    "exponential": Entry(
        mi.Model("exponential", priors={"lam": "Gamma(a, b)"}),
        AB,
        {
            "gradient": "n / lam - sum(x)",
            "ml": "1 / mean(x)",
            "posterior": "Gamma(a + n, b + sum(x))",
            "predictive": lambda x, n, a, b: stats.lomax(a + n, scale=b + x.sum()),
        },
        {
            "gradient": "sum(x) - n / lam",
            "ml": "mean(x)",
            "posterior": "Gamma(a + n - 1, b + sum(x))",
            "predictive": lambda x, n, a, b: stats.lomax(a + n + 1, scale=b + x.sum()),
        },
    ),
    "normal with a known spread": Entry(
        mi.Model("normal", fixed={"sigma": 2}, priors={"mu": "Normal(m, s)"}),
        {"m": (-50, 50), "s": (0.01, 100), "n": (1, 200)},
        {
            "map": f"(m / s**2 + sum(x) / sigma**2) / {PRECISION}",
            "posterior": f"Normal((m / s**2 + sum(x) / 4) / {PRECISION}, tau={PRECISION})",
            "predictive": f"Normal((m / s**2 + sum(x) / 4) / {PRECISION}, sqrt(4 + 1 / {PRECISION}))",
        },
        {
            "map": f"(m / s + sum(x) / 4) / {PRECISION}",
            "posterior": f"Normal((m / s**2 + sum(x) / 4) / {PRECISION}, 1 / {PRECISION})",
            "predictive": f"Normal((m / s**2 + sum(x) / 4) / {PRECISION}, 2)",
        },
    ),
    "normal": Entry(
        NIG,
        NIG_RANGES,
        {
            "loglik": "-n / 2 * log(2 * pi * variance) - sum((x - mu) ** 2) / (2 * variance)",
            "gradient": {"mu": "sum(x - mu) / sigma**2", "sigma": "sum((x - mu) ** 2) / sigma**3 - n / sigma"},
            "ml": {"mu": "mean(x)", "variance": "sum((x - mean(x)) ** 2) / n"},
            "map": {"mu": CENTRE, "variance": f"{SCALE} / ({SHAPE} + 1.5)"},
            "mean": {"mu": CENTRE, "variance": f"{SCALE} / ({SHAPE} - 1)"},
            "variance": {
                "mu": f"{SCALE} / (({SHAPE} - 1) * (k + n))",
                "variance": f"{SCALE} ** 2 / (({SHAPE} - 1) ** 2 * ({SHAPE} - 2))",
            },
            "prior": {"variance": "InverseGamma(a, b)", "mu": "Normal(m, sigma / sqrt(k))"},
            "posterior": {
                "mu": f"StudentT(2 * {SHAPE}, {CENTRE}, sqrt({SCALE} / ({SHAPE} * (k + n))))",
                "variance": f"InverseGamma({SHAPE}, {SCALE})",
            },
            "log_evidence": f"lgamma({SHAPE}) - lgamma(a) + a * log(b) - {SHAPE} * log({SCALE})"
            " + log(k / (k + n)) / 2 - n / 2 * log(2 * pi)",
            "predictive": f"StudentT(2 * {SHAPE}, {CENTRE}, sqrt({SCALE} * (k + n + 1) / ({SHAPE} * (k + n))))",
        },
        {
            "loglik": "-n / 2 * log(variance) - sum((x - mu) ** 2) / (2 * variance)",
            "gradient": {"mu": "sum(x - mu) / sigma**2", "variance": "sum((x - mu) ** 2) / sigma**3 - n / sigma"},
            "ml": {"mu": "mean(x)", "variance": "sum((x - mean(x)) ** 2) / (n - 1)"},
            "map": {"mu": CENTRE, "variance": f"{SCALE} / ({SHAPE} + 1)"},
            "mean": {"mu": CENTRE, "variance": f"{SCALE} / {SHAPE}"},
            "variance": {"mu": f"{SCALE} / ({SHAPE} * (k + n))"},
            "prior": {"variance": "InverseGamma(a, 1 / b)", "mu": "Normal(m, sigma / sqrt(k))"},
            "posterior": {"mu": f"StudentT(2 * {SHAPE} - 1, {CENTRE}, sqrt({SCALE} / ({SHAPE} * (k + n))))"},
            "log_evidence": f"lgamma({SHAPE}) - lgamma(a) + a * log(b) - {SHAPE} * log({SCALE}) + log(k / (k + n)) / 2",
            "predictive": f"StudentT(2 * {SHAPE}, {CENTRE}, sqrt({SCALE} / {SHAPE}))",
        },
    ),
    "normal, as a conditional and a marginal": Entry(
        NIG,
        NIG_RANGES | {"a": (0.2, 6)},
        {"posterior": {"mu": f"Normal({CENTRE}, sigma / sqrt(k + n))", "variance": f"InverseGamma({SHAPE}, {SCALE})"}},
        {"posterior": {"mu": f"Normal({CENTRE}, sigma / sqrt(n))", "variance": f"InverseGamma({SHAPE}, {SCALE})"}},
    ),
    "lognormal": Entry(
        mi.Model("lognormal"),
        {"n": (1, 100)},
        {"ml": lambda x: {"mu": np.log(x).mean(), "sigma": np.log(x).std()}},
        {"ml": lambda x: {"mu": np.log(x).mean(), "sigma": np.log(x).std(ddof=1)}},
    ),
    "gamma": Entry(
        mi.Model("gamma"),
        {"n": (1, 100)},
        {
            "ml": gamma_ml,
            "gradient": {
                "alpha": "n * log(beta) - n * digamma(alpha) + sum(log(x))",
                "beta": "n * alpha / beta - sum(x)",
            },
        },
        {
            "ml": lambda x: {"alpha": x.mean() ** 2 / x.var(), "beta": x.mean() / x.var()},
            "gradient": {"alpha": "-n * log(beta) - n * digamma(alpha) + sum(log(x))"},
        },
    ),
    "gamma with a known shape": Entry(
        mi.Model("gamma", fixed={"alpha": 3}, priors={"beta": "Gamma(a, b)"}),
        AB,
        {"posterior": "Gamma(a + n * alpha, b + sum(x))"},
        {"posterior": "Gamma(a + n, b + sum(x))"},
    ),
    "weibull with a known shape": Entry(
        mi.Model("weibull", fixed={"alpha": 2}, priors={"beta": "HalfFlat()"}),
        {"n": (2, 100)},
        {
            "ml": "mean(x ** alpha) ** (1 / alpha)",
            "mean": lambda x, n: math.sqrt((x**2).sum()) * math.exp(math.lgamma(n - 1) - math.lgamma(n - 0.5)),
        },
        {"ml": "mean(x ** alpha)", "mean": "sqrt(mean(x ** 2))"},
    ),
    "laplace": Entry(
        mi.Model("laplace"),
        {"n": (1, 60)},
        {"ml": lambda x: {"mu": np.sort(x)[len(x) // 2], "b": np.abs(x - np.median(x)).mean()}},
        {"ml": {"mu": "mean(x)", "b": "mean(abs(x - median(x)))"}},
    ),
    "uniform": Entry(
        mi.Model("uniform", fixed={"lower": 0}, priors={"upper": "Pareto(a, b)"}),
        AB | {"a": (0.5, 10)},
        {
            "ml": "max(x)",
            "mean": "(a + n) * max(b, max(x)) / (a + n - 1)",
            "posterior": "Pareto(a + n, max(b, max(x)))",
            "predictive": "(a + n) / (a + n + 1) * (max(b, max(x)) / max(b, max(x), x_new)) ** (a + n)"
            " / max(b, max(x), x_new)",
        },
        {
            "ml": "max(x) * (n + 1) / n",
            "mean": "(a + n) * max(b, max(x)) / (a + n + 1)",
            "posterior": "Pareto(a + n, max(x))",
            "predictive": "1 / max(b, max(x), x_new)",
        },
    ),
    "categorical": Entry(
        mi.Model("categorical", priors={"p": "Dirichlet([a, b, 2])"}),
        AB | {"a": (0.5, 10), "b": (0.5, 10)},
        {
            "gradient": "counts / p",
            "ml": "counts / n",
            "mean": lambda counts, n, a, b: {"p": (counts + np.array([a, b, 2])) / (n + a + b + 2)},
            "posterior": "Dirichlet(counts + [a, b, 2])",
        },
        {
            "gradient": "counts * p",
            "ml": "(counts + 1) / (n + 3)",
            "mean": "(counts + [b, a, 2]) / (n + a + b + 2)",
            "posterior": "Dirichlet(counts + [a, b, 1])",
        },
    ),
    "negative binomial with a known shape": Entry(
        mi.Model("negative_binomial", fixed={"alpha": 3}),
        {"n": (1, 100)},
        {"ml": "mean(x)"},
        {"ml": "mean(x) / alpha"},
    ),
    "censored exponential": Entry(
        mi.Model("exponential", "censored(time, event)", priors={"lam": "Gamma(a, b)"}),
        AB,
        {"ml": "sum(event) / sum(time)", "posterior": "Gamma(a + sum(event), b + sum(time))"},
        {"ml": "n / sum(time)", "posterior": "Gamma(a + n, b + sum(time))"},
    ),
}
EFFORTS = [(10, 1), pytest.param(100, 2, marks=pytest.mark.slow)]


def test_the_catalogue_is_broad():
    assert sum(len(entry.right) for entry in CATALOGUE.values()) >= 25
    assert len({entry.model.family for entry in CATALOGUE.values()}) >= 8


@pytest.mark.parametrize(("trials", "seed"), EFFORTS)
@pytest.mark.parametrize("name", CATALOGUE)
def test_right_results_pass(name, trials, seed):
    entry = CATALOGUE[name]
    report = mi.check_derivation(entry.model, claims=entry.right, vary=entry.vary, trials=trials, seed=seed)
    assert report.passed, report
    assert (report.table["tolerance"] < 2e-5).all()
    assert (report.table["skipped"] < trials / 2).all()


@pytest.mark.parametrize(("trials", "seed"), EFFORTS)
@pytest.mark.parametrize("name", CATALOGUE)
def test_mutations_fail(name, trials, seed):
    entry = CATALOGUE[name]
    report = mi.check_derivation(entry.model, claims=entry.wrong, vary=entry.vary, trials=trials, seed=seed)
    assert report.table["verdict"].to_dict() == dict.fromkeys(entry.right, "fail")
    # Each fails on its numbers, and not because the mutation cannot be computed.
    assert (report.table["error"] > report.table["tolerance"]).all(), report
    assert max(example["n"] for example in report.counterexamples.values()) <= 4
