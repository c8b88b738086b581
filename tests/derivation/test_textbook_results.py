"""Information, estimators, kernels, conditionals and scores from textbooks pass, and a small mutation of each fails."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import modinf_pymc as mi

_rng = np.random.default_rng(3)
ROWS = pd.DataFrame({"x": _rng.normal(size=12).round(2), "g": list("aaabbbbccccc"), "y": _rng.normal(size=12).round(2)})
ROWS = ROWS.assign(k=_rng.poisson(2, 12), b=[0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 0, 0], z=_rng.normal(size=12).round(2))
ROWS = ROWS.assign(t=_rng.exponential(size=12).round(2) + 0.1, c=[0, 1, 2, 0, 1, 2, 2, 1, 0, 0, 2, 2])
AB = {"a": (1, 10), "b": (1, 10)}
COIN = mi.Model("bernoulli", priors={"p": "Beta(a, b)"})
COUNTS = mi.Model("poisson", priors={"mu": "Gamma(a, b)"})
NORMAL = mi.Model("normal", priors={"mu": "Normal(0, 1)", "tau": "Gamma(2, 1)"})
KNOWN = mi.Model("normal", priors={"mu": "Normal(m, t)"}, fixed={"sigma": 1})
KNOWN_RANGES = {"m": (-3, 3), "t": (0.3, 3), "sigma": (0.3, 3)}
LINE = mi.Model("normal", "y ~ x", priors={"Intercept": "Normal(0, 2)", "x": "Normal(0, 2)", "tau": "Gamma(2, 1)"})
GROUPS = mi.Model(
    "normal",
    "y ~ 1 + (1 | g)",
    priors={"Intercept": "Normal(0, 5)", "sd": "HalfNormal(1)", "variance": "InverseGamma(2, 1)"},
)
MIXTURE = mi.Model("normal", components=2, fixed={"sigma": 1}, priors={"mu": "Normal(0, 3)", "w": "Dirichlet([2, 2])"})
MIXED = "sum(log(w[0] * exp(-(x - mu[0])^2 / 2) + w[1] * exp(-(x - mu[1])^2 / 2)))"
SD = "`sd(Intercept|g)`"
V = f"(variance * eye(n) + {SD}^2 * Z @ Z.T)"
PRECISION = "(tau * X.T @ X + eye(2) / 4)"


def _hierarchy(data):
    with pm.Model() as model:
        spread = pm.InverseGamma("v", 3, 2)
        pm.Deterministic("s", spread**0.5)
        theta = pm.Normal("theta", 0, spread**0.5, shape=len(data))
        pm.Normal("obs", theta, 1, observed=data)
    return model


def _waits(data):
    with pm.Model() as model:
        pm.Exponential("obs", pm.Gamma("rate", 2, 1), observed=data)
    return model


def results(name, model, claims, data=None, *, slow=False, **options):
    """Each claim is its right text, a part of that, and what a mutation puts in the part's place."""
    return pytest.param(model, data, claims, options, id=name, marks=[pytest.mark.slow] if slow else [])


RESULTS = [
    results(
        "bernoulli",
        COIN,
        {
            "fisher": ("n / (p * (1 - p))", "n /", "(n - 1) /"),
            "hessian": ("-sum(x) / p^2 - (n - sum(x)) / (1 - p)^2", "2 - (n", "2 + (n"),
            "bias": ("0", "0", "p / (100 * n)"),
            "sampling_variance": ("p * (1 - p) / n", "/ n", "/ (n + 1)"),
            "loglik_kernel": ("sum(x) * logit(p) + n * log(1 - p)", "n *", "(n + 1) *"),
            "log_kernel": ("(sum(x) + a - 1) * log(p) + (n - sum(x) + b - 1) * log(1 - p)", "a - 1", "a"),
            "prior_predictive": ("Bernoulli(a / (a + b))", "(a /", "(b /"),
            "exact_loo": (
                "sum(log(where(x == 1, a + sum(x) - 1, b + n - sum(x) - 1) / (a + b + n - 1)))",
                "n - 1",
                "n",
            ),
        },
        vary=AB | {"n": (1, 15)},
    ),
    results(
        "shrunk coin",
        COIN,
        {"bias": ("(a - (a + b) * p) / (n + a + b)", "n +", "n - 1 +")},
        vary=AB | {"n": (1, 8)},
        estimator="mean",
    ),
    results(
        "coin's mode",
        COIN,
        {"sampling_variance": ("n * p * (1 - p) / (n + a + b - 2)^2", "- 2", "- 1")},
        vary=AB | {"n": (1, 8)},
        estimator="map",
    ),
    results(
        "binomial",
        mi.Model("binomial", fixed={"n": 3}),
        {"fisher": ("n * n_trials / (p * (1 - p))", "n_trials", "3")},
        vary={"n_trials": (1, 9)},
    ),
    results(
        "poisson",
        COUNTS,
        {
            "fisher": ("n / mu", "n /", "sum(x) /"),
            "hessian": ("-sum(x) / mu^2", "^2", ""),
            "prior_predictive": ("NegativeBinomial(a / b, a)", "a / b", "a * b"),
            "aic": ("2 - 2 * (sum(x) * log(max(mean(x), 1e-300)) - sum(x) - sum(lgamma(x + 1)))", "2 - 2", "1 - 2"),
            "bic": ("log(n) - 2 * (sum(x) * log(max(mean(x), 1e-300)) - sum(x) - sum(lgamma(x + 1)))", "log(n)", "2"),
        },
        vary=AB,
    ),
    results("geometric", mi.Model("geometric"), {"fisher": ("n / (p^2 * (1 - p))", "p^2", "p")}),
    results("exponential", mi.Model("exponential"), {"fisher": ("n / lam^2", "n /", "n *")}),
    results(
        "normal",
        mi.Model("normal"),
        {
            "fisher": ("[[n / sigma^2, 0], [0, 2 * n / sigma^2]]", "2 * n", "n"),
            "hessian": (
                "[[-n, -2 * sum(x - mu) / sigma], [-2 * sum(x - mu) / sigma, n - 3 * sum((x - mu)^2) / sigma^2]]"
                " / sigma^2",
                "3 *",
                "2 *",
            ),
        },
    ),
    results(
        "gamma",
        mi.Model("gamma"),
        {"fisher": ("n * [[trigamma(alpha), -1 / beta], [-1 / beta, alpha / beta^2]]", "trigamma", "digamma")},
        slow=True,
    ),
    results(
        "beta",
        mi.Model("beta"),
        {"fisher": ("n * (diag([trigamma(alpha), trigamma(beta)]) - trigamma(alpha + beta))", ") - t", ") + t")},
        slow=True,
    ),
    results("laplace", mi.Model("laplace"), {"fisher": ("n * eye(2) / b^2", "b^2", "(2 * b^2)")}, slow=True),
    results(
        "logistic",
        mi.Model("logistic"),
        {"fisher": ("n / s^2 * diag([1 / 3, (3 + pi^2) / 9])", "3 + pi", "2 + pi")},
        slow=True,
    ),
    results(
        "cauchy",
        mi.Model("student_t", fixed={"nu": 1}),
        {"fisher": ("n * (nu + 1) / (nu + 3) / sigma^2 * diag([1, 2 * nu / (nu + 1)])", "nu + 3", "nu + 2")},
        vary={"nu": (1, 8)},
        slow=True,
    ),
    results(
        "zero-truncated poisson",
        mi.Model("poisson", truncate={"lower": 1}),
        {"fisher": ("n * (1 - exp(-mu) - mu * exp(-mu)) / (mu * (1 - exp(-mu))^2)", "- mu *", "+ mu *")},
        slow=True,
    ),
    results(
        "truncated exponential",
        mi.Model("exponential", truncate={"upper": 2}),
        {"fisher": ("n * (1 / lam^2 - 4 * exp(-2 * lam) / (1 - exp(-2 * lam))^2)", "4 *", "2 *")},
        slow=True,
    ),
    results(
        "hurdle",
        mi.Model("exponential", zeros="hurdle"),
        {"fisher": ("n * diag([1 / (psi * (1 - psi)), psi / lam^2])", "psi / lam", "1 / lam")},
        slow=True,
    ),
    results(
        "categorical",
        mi.Model("categorical", "c"),
        {"fisher": ("diag(n / p)", "n / p", "n * p"), "hessian": ("-diag(counts / p^2)", "^2", "")},
        ROWS,
        slow=True,
    ),
    results(
        "multinomial",
        mi.Model("categorical", "b ~ x"),
        {"fisher": ("X.T @ diag(q * (1 - q)) @ X", "q * (1 - q)", "q")},
        ROWS,
        define={"q": "expit(params[`Intercept[1]`] + x * params[`x[1]`])"},
        slow=True,
    ),
    results(
        "ordinal",
        mi.Model("ordinal", "b"),
        {"fisher": ("n * expit(sum(cut)) * expit(-sum(cut))", "(-sum", "(sum")},
        ROWS,
        slow=True,
    ),
    results(
        "bivariate normal",
        mi.Model("multivariate_normal", "columns(y, z)", fixed={"sigma": 1, "mu": 0}),
        {"fisher": ("n * (1 + r^2) / (1 - r^2)^2", "1 + r", "1 - r")},
        ROWS,
        define={"r": "`cor(y,z)`"},
        slow=True,
    ),
    results(
        "logistic regression",
        mi.Model("bernoulli", "b ~ x"),
        {
            "fisher": ("X.T @ diag(q * (1 - q)) @ X", "q * (1 - q)", "q"),
            "hessian": ("-(X.T * q * (1 - q)) @ X", "1 - q", "1 + q"),
        },
        ROWS,
        define={"q": "expit(X @ coef)"},
    ),
    results(
        "poisson regression",
        mi.Model("poisson", "k ~ x"),
        {"fisher": ("X.T @ diag(exp(X @ coef)) @ X", "exp(X @ coef)", "k")},
        ROWS,
        slow=True,
    ),
    results(
        "ridge",
        mi.Model("normal", "y ~ 0 + x + z", fixed={"sigma": 1}),
        {"ml": ("inv(X.T @ X + g * sigma^2 * eye(2)) @ X.T @ y", "sigma^2", "sigma")},
        ROWS,
        vary={"g": (0, 10), "sigma": (0.5, 2)},
        penalty="g",
    ),
    results(
        "ridge's errors",
        mi.Model("normal", "y ~ 0 + x + z", fixed={"sigma": 1}),
        {
            "bias": ("-penalty * A @ coef", "-penalty", "penalty"),
            "sampling_variance": ("A @ X.T @ X @ A", "X @ A", "X"),
        },
        ROWS,
        define={"A": "inv(X.T @ X + penalty * eye(2))"},
        penalty=4,
        slow=True,
    ),
    results(
        "normal's variance",
        mi.Model("normal", priors={"variance": "HalfFlat()"}),
        {
            "bias": ("[0, -variance / n]", "/ n", "/ (n - 1)"),
            "sampling_variance": ("[variance / n, 2 * (n - 1) * variance^2 / n^2]", "(n - 1)", "n"),
        },
        vary={"n": (2, 12)},
        slow=True,
    ),
    results(
        "exponential's rate",
        mi.Model("exponential"),
        {"bias": ("lam / (n - 1)", "(n - 1)", "n")},
        vary={"n": (1, 12)},
        slow=True,
    ),
    results(
        "uniform's end",
        mi.Model("uniform", fixed={"lower": 0}),
        {"bias": ("-upper / (n + 1)", "(n + 1)", "n")},
        vary={"n": (1, 12)},
        slow=True,
    ),
    results("poisson's mean", mi.Model("poisson"), {"sampling_variance": ("mu / n", "/ n", "/ (n + 1)")}, slow=True),
    results(
        "known sigma",
        KNOWN,
        {
            "mean": ("(m / t^2 + sum(x) / sigma^2) / (1 / t^2 + n / sigma^2)", "sigma^2", "sigma"),
            "prior_predictive": ("Normal(m, sqrt(t^2 + sigma^2))", "sqrt(t^2 + sigma^2)", "t + sigma"),
        },
        vary=KNOWN_RANGES,
    ),
    results(
        "jeffreys",
        mi.Model("poisson", priors={"mu": "LogDensity(-log(mu) / 2)"}),
        {
            "posterior": ("Gamma(sum(x) + 1 / 2, n)", "1 / 2", "1"),
            "log_kernel": ("(sum(x) - 1 / 2) * log(mu) - n * mu", "- 1 / 2", "+ 1 / 2"),
        },
    ),
    results(
        "semi-conjugate normal",
        NORMAL,
        {
            "conditional: mu": ("Normal(tau * sum(x) / (1 + n * tau), tau=1 + n * tau)", "=1 + n", "=n"),
            "conditional: tau": ("Gamma(2 + n / 2, 1 + sum((x - mu)^2) / 2)", "n / 2", "(n - 1) / 2"),
            "conditional: sigma": ("-(n + 5) * log(sigma) - (1 + sum((x - mu)^2) / 2) / sigma^2", "n + 5", "n + 2"),
        },
    ),
    results(
        "blocked regression",
        LINE,
        {"conditional: coef": (f"MvNormal(solve({PRECISION}, tau * X.T @ y), inv({PRECISION}))", "/ 4", "/ 2")},
        ROWS,
    ),
    results(
        "uniform under pareto",
        mi.Model("uniform", fixed={"lower": 0}, priors={"upper": "Pareto(a, b)"}),
        {
            "conditional: upper": ("Pareto(a + n, max(b, max(x)))", "max(b, max(x))", "b"),
            "conditional: upper ": ("Pareto(a + n, 1 * max(b, max(x)))", "1 *", "1.01 *"),
        },
        vary=AB,
        slow=True,
    ),
    results(
        "groups",
        GROUPS,
        {
            "conditional: effects": (
                "Normal(Z.T @ (y - Intercept) / variance / P, tau=P)",
                "(y - Intercept)",
                "y",
            ),
            "conditional: variance": (
                "InverseGamma(2 + n / 2, 1 + sum((y - Intercept - Z @ effects)^2) / 2)",
                "2 + n",
                "1 + n",
            ),
            "conditional: sd(Intercept|g)": (
                f"-3 * log({SD}) - sum(effects^2) / (2 * {SD}^2) - {SD}^2 / 2",
                "-3",
                "-2",
            ),
            "loglik_kernel: given": (
                "-n * log(sigma) - sum((y - Intercept - Z @ effects)^2) / variance / 2",
                "-n",
                "n",
            ),
            "loglik: integrated": (
                f"-(n * log(2 * pi) + logdet({V}) + (y - Intercept) @ solve({V}, y - Intercept)) / 2",
                "+ logdet",
                "- logdet",
            ),
            "hessian: Intercept": (f"-sum(inv({V}))", "sum", "trace"),
        },
        ROWS,
        define={"P": f"diag(Z.T @ Z) / variance + 1 / {SD}^2"},
        slow=True,
    ),
    results(
        "mixture",
        MIXTURE,
        {
            "loglik_kernel": (MIXED, "w[1]", "w[0]"),
            "log_kernel": (f"{MIXED} - sum(mu^2) / 18 + sum(log(w))", "/ 18", "/ 6"),
            "conditional: w[0]": (f"{MIXED} + log(w[0] * (1 - w[0]))", "+ log(w", "+ 2 * log(w"),
        },
        ROWS["y"].tolist(),
        slow=True,
    ),
    results(
        "censored",
        mi.Model("exponential", "censored(t, b)"),
        {"hessian": ("-sum(b) / lam^2", "sum(b)", "n")},
        ROWS,
        slow=True,
    ),
    results(
        "custom hierarchy",
        mi.CustomModel(_hierarchy),
        {
            "conditional: theta": ("Normal(x * v / (1 + v), sqrt(v / (1 + v)))", "sqrt(v", "sqrt(1"),
            "conditional: v": ("InverseGamma(3 + n / 2, 2 + sum(theta^2) / 2)", "n / 2", "n"),
            "log_kernel": ("-(4 + n / 2) * log(v) - (2 + sum(theta^2) / 2) / v - sum((x - theta)^2) / 2", "4 +", "3 +"),
        },
        [0.5, -1.0, 2.0],
        slow=True,
    ),
    results(
        "custom waits",
        mi.CustomModel(_waits),
        {
            "fisher": ("n / rate^2", "^2", ""),
            "hessian": ("-n / rate^2", "-n", "n"),
            "bias": ("rate / (n - 1)", "(n - 1)", "(n - 3)"),
            "prior_predictive": ("2 / (1 + x_new)^3", "^3", "^2"),
            "exact_loo": ("sum(log((n + 1) * (1 + sum(x) - x)^(n + 1) / (1 + sum(x))^(n + 2)))", "n + 2", "n + 1"),
        },
        [0.5, 1.0, 2.0, 0.3, 0.8, 1.1],
        slow=True,
    ),
]


def _claim(key, text):
    """A label after ``conditional`` or ``hessian`` names the parameter."""
    kind, _, label = key.partition(":")
    return {label.strip(): text} if label and kind in ("conditional", "hessian") else text


@pytest.mark.parametrize(("model", "data", "claims", "options"), RESULTS)
def test_a_result_passes_and_its_mutation_fails(model, data, claims, options):
    right = {key: _claim(key, text) for key, (text, _, _) in claims.items()}
    wrong = {f"{key}: mutated": _claim(key, text.replace(old, new)) for key, (text, old, new) in claims.items()}
    report = mi.check_derivation(model, data, claims=right | wrong, trials=10, seed=1, **options)
    expected = dict.fromkeys(right, "pass") | dict.fromkeys(wrong, "fail")
    assert report.table["verdict"].to_dict() == expected, report
    assert not report.table["detail"].str.contains("raised").any(), report


def test_conditionals_from_one_function():
    def gibbs(x, n, mu, tau):
        return {
            "mu": stats.norm(tau * x.sum() / (1 + n * tau), (1 + n * tau) ** -0.5),
            "tau": stats.gamma(2 + n / 2, scale=1 / (1 + ((x - mu) ** 2).sum() / 2)),
        }

    assert mi.check_derivation(NORMAL, claims={"conditional": gibbs}, trials=5, seed=1).passed
