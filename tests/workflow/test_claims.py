"""The claims of the Bayesian workflow: each right derivation passes, and planted slips fail and are named."""

import numpy as np
import pytest
import sympy
import sympy.stats
from pytest import approx
from scipy import special, stats

import modinf_pymc as mi

pytestmark = pytest.mark.filterwarnings("ignore::modinf_pymc.ModinfWarning")
ROWS = {"u": [-1.5, -0.4, 0.1, 0.7, 1.9, 2.4], "v": [1, 0, 2, -1, 1, 3], "y": [0, 1, 0, 1, 1, 0]}
COV = "[[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]]"
PRECISION = f"inv(t * {COV}) + X.T @ X / 4"


def laplace(two_pi=1, determinant=-0.5, prior=1):
    def claim(X, y, coef, t):
        p = special.expit(X @ coef)
        hessian = X.T * p * (1 - p) @ X + np.eye(3) / t**2
        height = stats.bernoulli.logpmf(y, p).sum() + prior * stats.norm.logpdf(coef, 0, t).sum()
        return height + two_pi * 1.5 * np.log(2 * np.pi) + determinant * np.linalg.slogdet(hessian)[1]

    return claim


def em(shares=1, old_mean=False, power=0.5):
    def claim(x, mu, sigma, w):
        r = special.softmax(shares * np.log(w) + stats.norm.logpdf(x[:, None], mu, sigma), axis=1)
        new = x @ r / r.sum(0)
        variance = (r * (x[:, None] - (mu if old_mean else new)) ** 2).sum(0) / r.sum(0)
        return {"responsibilities": r, "w": r.mean(0), "mu": new, "sigma": variance**power}

    return claim


GAUSSIAN = {
    "model": mi.Model("normal", priors={"mu": "Normal(1, tau=k * tau)", "tau": "Gamma(a, b)"}),
    "vary": {"k": (0.5, 3), "a": (1, 4), "b": (1, 4), "m": (-2, 2), "s": (0.2, 2), "c": (2, 9), "d": (1, 5)},
    "q": {"mu": "Normal(m, s)", "tau": "Gamma(c, d)"},
    "define": {
        "S": "sum((x - m)**2) + k * (m - 1)**2",
        "L": "digamma(c) - log(d)",
        "B": "b + (S + (n + k) * s**2) / 2",
    },
}
MU = "Normal((k + sum(x)) / (k + n), tau=(k + n) * c / d)"
ENERGY = "(n + 1) / 2 * (L - log(2 * pi)) + log(k) / 2 - c / d * B + a * log(b) - lgamma(a) + (a - 1) * L"
ENTROPY = "(log(2 * pi * s**2) / 2 + 0.5 + c - log(d) + lgamma(c) + (1 - c) * digamma(c))"
# For each claim: the setting, the right derivation, and slips with words from their explanations.
CLAIMS = {
    "cov": (
        {
            "model": mi.Model("normal", "y ~ u + v", fixed={"sigma": 2}, priors={"coef": f"MvNormal(0, t * {COV})"}),
            "data": ROWS,
            "vary": {"t": (0.1, 10), "n": (1, 30)},
        },
        f"inv({PRECISION})",
        {
            PRECISION: "precision matrix",
            f"4 * inv({PRECISION})": "factor of 4",
            f"inv(inv(t * {COV}) + X.T @ X)": "wrong",
        },
    ),
    "laplace": (
        {
            "model": mi.Model("bernoulli", "y ~ u + v", priors={"coef": "Normal(0, t)"}),
            "data": ROWS,
            "vary": {"t": (0.3, 5), "n": (1, 30)},
        },
        laplace(),
        {
            laplace(two_pi=0): "2 * pi",
            laplace(determinant=0.5): "sign of the log det",
            laplace(prior=0): "prior's density",
        },
    ),
    "em_step": (
        {"model": mi.Model("normal", components=2), "vary": {"n": (4, 30)}},
        em(),
        {em(shares=0): "shares", em(old_mean=True): "old mean", em(power=1): "square"},
    ),
    "mean_field": (
        GAUSSIAN,
        {"mu": MU, "tau": "Gamma(a + (n + 1) / 2, B)"},
        [
            ({"tau": "Gamma(a + n / 2, B)"}, "-0.5 * log(tau)"),
            ({"tau": "Gamma(a + (n + 1) / 2, b + S / 2)"}, "added term"),
            ({"mu": MU.replace("c / d", "d / c")}, "mu^2"),
        ],
    ),
    "elbo": (
        GAUSSIAN,
        f"{ENERGY} + {ENTROPY}",
        {
            ENERGY: "leaves out the entropy",
            f"{ENERGY} - {ENTROPY}": "sign of the entropy",
            f"{ENERGY} + {ENTROPY} + n * log(2 * pi) / 2": "each row",
        },
    ),
}


@pytest.mark.parametrize("kind", CLAIMS)
def test_the_right_derivation_passes_and_slips_are_named(kind):
    setting, right, slips = CLAIMS[kind]
    slips = list(slips.items()) if isinstance(slips, dict) else slips
    assert mi.check_derivation(**setting, claims={kind: right}, trials=12, seed=1).passed
    for claim, words in slips:
        report = mi.check_derivation(**setting, claims={kind: claim}, trials=12, seed=1)
        assert report.table.verdict[kind] == "fail"
        assert words in report.table.detail[kind]
        assert report.counterexamples[kind]["n"] <= len(ROWS["y"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", CLAIMS)
def test_the_right_derivation_passes_for_100_seeds(kind):
    setting, right, _ = CLAIMS[kind]
    assert [
        seed
        for seed in range(100)
        if not mi.check_derivation(**setting, claims={kind: right}, trials=20, seed=seed).passed
    ] == []


def test_a_covariance_by_quadrature_and_the_parts_of_laplace():
    model = mi.Model("categorical", priors={"p": "Dirichlet([1, 2, 3])"})
    share = "(([1, 2, 3] + counts) / (n + 6))"
    claims = {
        "cov": f"(diag({share}) - outer({share}, {share})) / (n + 7)",
        "cov: 2": f"diag({share} * (1 - {share})) / (n + 7)",
    }
    assert mi.check_derivation(model, [0, 1, 1, 2], claims=claims).table.verdict.tolist() == ["pass", "fail"]
    claims = {
        "laplace": {"mode": "5 / 4", "cov": "mu**2 / 5"},
        "laplace: 2": "Normal(5 / 4, 5**0.5 / 4)",
        "laplace: 3": "Normal(6 / 4, 6**0.5 / 4)",
    }
    report = mi.check_derivation(mi.Model("poisson", priors={"mu": "Gamma(3, 1)"}), [1, 0, 2], claims=claims)
    assert report.table.verdict.tolist() == ["pass", "pass", "fail"]


def test_sympy_distributions():
    (a, n, i), x = sympy.symbols("a n i", positive=True), sympy.IndexedBase("x")
    shape = a + sympy.Sum(x[i], (i, 1, n))
    claims = {
        "posterior": sympy.stats.Gamma("mu", shape, 1 / (n + 2)),
        "posterior: rate": sympy.stats.Gamma("mu", shape, n + 2),
    }
    report = mi.check_derivation(
        mi.Model("poisson", priors={"mu": "Gamma(a, 2)"}), vary={"a": (1, 5)}, claims=claims, trials=8, seed=1
    )
    assert report.table.verdict.tolist() == ["pass", "fail"]


def test_a_multivariate_normal_prior():
    x, y = np.column_stack([np.ones(6), ROWS["u"], ROWS["v"]]), np.array(ROWS["y"])
    cov, mu = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]]), np.array([1, -1, 2])
    model = mi.Model("normal", "y ~ u + v", fixed={"sigma": 2}, priors={"coef": f"MvNormal([1, -1, 2], {COV})"})
    mean = np.linalg.solve(np.linalg.inv(cov) + x.T @ x / 4, np.linalg.solve(cov, mu) + x.T @ y / 4)
    assert mi.exact(model, ROWS).mean.tolist() == approx(mean)
    assert mi.fit_map(model, ROWS).params.tolist() == approx(mean)
    assert mi.exact(model, ROWS).log_evidence == approx(
        stats.multivariate_normal(x @ mu, x @ cov @ x.T + 4 * np.eye(6)).logpdf(y)
    )
    model = mi.Model(
        "normal", "y ~ u + v", priors={"coef": f"MvNormal(0, variance * {COV})", "variance": "InverseGamma(3, 6)"}
    )
    assert mi.exact(model, ROWS).log_evidence == approx(
        stats.multivariate_t(0 * y, 2 * (x @ cov @ x.T + np.eye(6)), df=6).logpdf(y)
    )
    with pytest.raises(mi.SpecError, match="2 by 2"):
        mi.fit_map(mi.Model("normal", "y ~ u + v", priors={"coefficients": f"MvNormal(0, {COV})"}), ROWS)


def test_a_wishart_prior(tmp_path):
    scale, z = np.array([[0.5, 0.2], [0.2, 1]]), np.random.default_rng(0).normal(size=(20, 2)) @ [[1, 0.6], [0, 1]]
    priors = {"precision": "Wishart(9, [[0.5, 0.2], [0.2, 1]])"}
    model = mi.Model("multivariate_normal", "columns(a, b)", fixed={"mu": 0}, priors=priors)
    posterior, psi = mi.approximate(model, {"a": z[:, 0], "b": z[:, 1]}, seed=1), np.linalg.inv(scale)
    assert (posterior.mean**2 + posterior.sd**2).tolist()[:2] == approx((psi + z.T @ z).diagonal() / 26, rel=0.02)
    at = np.eye(2)  # by Bayes' rule, the evidence is likelihood times prior over posterior, at any point
    expected = (
        stats.norm.logpdf(z).sum()
        + stats.invwishart(9, psi).logpdf(at)
        - stats.invwishart(29, psi + z.T @ z).logpdf(at)
    )
    assert mi.evidence(posterior, seed=1).log_evidence == approx(expected, abs=0.03)
    assert mi.simulate(model, n=1, replicates=4000, seed=1)[["a", "b"]].cov().to_numpy() == approx(psi / 6, abs=0.03)
    mi.save(posterior, tmp_path / "posterior.nc")
    assert mi.load(tmp_path / "posterior.nc").priors == posterior.priors
