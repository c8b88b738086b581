"""The mean and variance of a response whose log, root or log odds is modelled, against integration by SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import modinf_pymc as mi
from modinf_pymc._families import get_family
from modinf_pymc._families.wrappers.transformed import Transformed


def moments(family, function, **p):
    transformed, p = Transformed(get_family(family), function), {name: np.array([own]) for name, own in p.items()}
    with np.errstate(all="ignore"):
        return np.ravel(transformed.mean(p))[0], np.ravel(transformed.variance(p))[0]


def integral(function, low, high):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-10, limit=500)[0]


def test_moments_that_do_not_exist_are_infinite():
    assert moments("weibull", "log", alpha=0.8, beta=0.3) == (np.inf, np.inf)
    assert moments("weibull", "log", alpha=0.99, beta=0.01) == (np.inf, np.inf)
    assert moments("student_t", "sqrt", nu=1.5, mu=3.0, sigma=1.0) == (np.inf, np.inf)
    assert moments("gev", "log", mu=0.0, sigma=0.1, xi=0.01) == (np.inf, np.inf)
    assert not np.isfinite(moments("student_t", "sqrt", nu=3.0, mu=3.0, sigma=1.0)[1])


def test_means_near_the_edge_of_existence():
    assert moments("weibull", "log", alpha=1.0, beta=0.9) == (pytest.approx(10, rel=1e-7), np.inf)
    expected = integral(lambda z: np.exp(z + stats.genpareto.logpdf(z, -0.001, scale=0.9)), 0, 900)
    assert moments("generalized_pareto", "log", sigma=0.9, xi=-0.001)[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("family", "function", "p", "scipy", "inverse"),
    [
        ("weibull", "log", {"alpha": 2.0, "beta": 1.5}, stats.weibull_min(2, scale=1.5), np.exp),
        ("student_t", "sqrt", {"nu": 9.0, "mu": 12.0, "sigma": 1.0}, stats.t(9, 12), np.square),
        ("normal", "logit", {"mu": 1.0, "sigma": 2.0}, stats.norm(1, 2), special.expit),
        ("laplace", "logit", {"mu": 1.0, "b": 0.5}, stats.laplace(1, 0.5), special.expit),
    ],
)
def test_against_integration(family, function, p, scipy, inverse):
    ends = scipy.ppf([1e-15, 0.5]).tolist(), [scipy.median(), scipy.isf(1e-15)]
    mean, square = (sum(integral(lambda z: inverse(z) ** k * scipy.pdf(z), *own) for own in ends) for k in (1, 2))  # noqa: B023
    np.testing.assert_allclose(moments(family, function, **p), [mean, square - mean**2], rtol=1e-6)


def test_a_censored_value_must_have_a_log_too():
    with pytest.raises(mi.DataError, match="above 0"):
        mi.fit_ml(mi.Model("normal", "censored(log(t), seen)"), {"t": [1.0, 2.0, -4.0], "seen": [1, 1, 0]})


def test_a_negative_binomial_with_a_tiny_mean_is_no_poisson():
    family, p = get_family("negative_binomial"), {"mu": np.array(1e-9), "alpha": np.array(1.0)}
    with np.errstate(all="ignore"):
        assert family.logpdf(np.array(5.0), p) == pytest.approx(5 * np.log(1e-9) - 6e-9, rel=1e-12)
        assert family.sf(np.array(4.0), p) == pytest.approx(1e-45, rel=1e-5, abs=0)
