"""Expected values that owe nothing to the package: SciPy's distributions, and a plain optimiser over them."""

import numpy as np
import pytest
from scipy import optimize, stats

import modinf_pymc as mi

FLIPS = [1, 1, 0, 1, 1, 1, 0, 1, 0, 1]
COIN = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
KICKS = np.repeat(range(5), [109, 65, 22, 3, 1])
LINE = {"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]}


class ZeroInflated:
    def __init__(self, psi, mu):
        self.psi, self.poisson = psi, stats.poisson(mu)

    def logpmf(self, y):
        return np.log(self.psi * self.poisson.pmf(y) + (1 - self.psi) * (np.asarray(y) == 0))

    def cdf(self, y):
        return self.psi * self.poisson.cdf(y) + (1 - self.psi) * (np.asarray(y) >= 0)

    def mean(self):
        return self.psi * self.poisson.mean()

    def rvs(self, size, random_state):
        return self.poisson.rvs(size, random_state=random_state) * (random_state.random(size) < self.psi)


# For each family: true parameters, the SciPy distribution, and values outside the support.
FAMILIES = {
    "bernoulli": ({"p": 0.3}, lambda p: stats.bernoulli(p), [2, -1, 0.5]),
    "binomial": ({"n": 12, "p": 0.3}, lambda n, p: stats.binom(n, p), [13, -1, 0.5]),
    "categorical": ({"p": [0.2, 0.5, 0.3]}, lambda p: stats.rv_discrete(values=(range(3), p)), []),
    "poisson": ({"mu": 3.5}, lambda mu: stats.poisson(mu), [-1, 0.9]),
    "geometric": ({"p": 0.3}, lambda p: stats.geom(p), [0, 1.5]),
    "negative_binomial": (
        {"mu": 4.0, "alpha": 1.7},
        lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
        [-1, 0.5],
    ),
    "zero_inflated_poisson": ({"psi": 0.7, "mu": 3.0}, ZeroInflated, [-1, 0.5]),
    "normal": ({"mu": 1.5, "sigma": 2.0}, lambda mu, sigma: stats.norm(mu, sigma), []),
    "student_t": ({"nu": 4.0, "mu": 1.5, "sigma": 2.0}, lambda nu, mu, sigma: stats.t(nu, mu, sigma), []),
    "laplace": ({"mu": 1.5, "b": 2.0}, lambda mu, b: stats.laplace(mu, b), []),
    "lognormal": ({"mu": 0.5, "sigma": 0.7}, lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)), [0, -1]),
    "exponential": ({"lam": 0.4}, lambda lam: stats.expon(scale=1 / lam), [-1]),
    "gamma": ({"alpha": 2.5, "beta": 0.6}, lambda alpha, beta: stats.gamma(alpha, scale=1 / beta), [0, -1]),
    "weibull": ({"alpha": 1.8, "beta": 3.0}, lambda alpha, beta: stats.weibull_min(alpha, scale=beta), [0, -1]),
    "beta": ({"alpha": 2.5, "beta": 4.0}, lambda alpha, beta: stats.beta(alpha, beta), [0, 1, 1.2]),
    "uniform": ({"lower": -1.0, "upper": 3.0}, lambda lower, upper: stats.uniform(lower, upper - lower), []),
}
# The long tests of the other families are marked slow, and some other test files try those above alone.
EVERY_FAMILY = FAMILIES | {
    "beta_binomial": (
        {"n": 12, "alpha": 1.5, "beta": 2.5},
        lambda n, alpha, beta: stats.betabinom(n, alpha, beta),
        [13, -1, 0.5],
    ),
    "logistic": ({"mu": 1.5, "s": 2.0}, lambda mu, s: stats.logistic(mu, s), []),
    "loglogistic": ({"alpha": 2.8, "beta": 2.0}, lambda alpha, beta: stats.fisk(alpha, scale=beta), [0, -1]),
    "gumbel": ({"mu": 1.5, "beta": 2.0}, lambda mu, beta: stats.gumbel_r(mu, beta), []),
    "gev": ({"mu": 1.5, "sigma": 2.0, "xi": 0.15}, lambda mu, sigma, xi: stats.genextreme(-xi, mu, sigma), []),
    "generalized_pareto": ({"sigma": 2.0, "xi": 0.3}, lambda sigma, xi: stats.genpareto(xi, scale=sigma), [-1]),
    "inverse_gaussian": ({"mu": 1.5, "lam": 4.0}, lambda mu, lam: stats.invgauss(mu / lam, scale=lam), [0, -1]),
    "pareto": ({"alpha": 2.5, "m": 0.8}, lambda alpha, m: stats.pareto(alpha, scale=m), [0, -1]),
}


def some_slow(names):
    return [name if name in FAMILIES else pytest.param(name, marks=pytest.mark.slow) for name in names]


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution, "logpmf") else distribution.logpdf(y)


def simulate(family, n, seed=0):
    truth, make, _ = EVERY_FAMILY[family]
    return make(**truth).rvs(size=n, random_state=np.random.default_rng(seed))


def free_model(family, formula=None, **options):
    return mi.Model(family, formula, fixed={"n": 12} if "n" in EVERY_FAMILY[family][0] else None, **options)


def maximise(objective, start):
    """Maximise without derivatives, restarting until nothing more is gained."""
    point = np.asarray(start, dtype=float)
    with np.errstate(all="ignore"):
        for _ in range(3):
            options = {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 1000}
            point = optimize.minimize(
                lambda p: np.nan_to_num(-objective(p), nan=1e300), point, method="Nelder-Mead", options=options
            ).x
    return point


def close(expected, rel=1e-6, abs=0.0):
    return pytest.approx(expected, rel=rel, abs=abs)


def assert_within_mc_error(posterior, means, sds=None):
    """Hold means, and standard deviations, to 4.5 Monte Carlo standard errors as ArviZ estimates them."""
    from arviz_stats.base import array_stats

    assert posterior.status == "ok", posterior.notes
    for name, mean in means.items():
        draws = posterior._values[..., list(posterior.mean.index).index(name)]
        scores = (draws - mean) / draws.std()
        assert abs(scores.mean()) < 4.5 * array_stats.mcse(scores, method="mean"), name
        if sds:
            assert abs(1 - sds[name] / draws.std()) < 4.5 * array_stats.mcse(scores, method="sd"), name
