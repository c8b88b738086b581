"""The integrator on models that are written in PyMC by hand, whose latent variables are centred or not normal."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.latent.density import JointDensity, JointModel
from modinf_pymc._backend.latent.integral import Integral
from modinf_pymc._backend.latent.modes import Joint
from modinf_pymc._backend.latent.sparse import LatentSet, Pattern
from modinf_pymc._data.rows import Key

LEVELS = np.repeat(np.arange(4), 3)
X = np.tile([-1.0, 0.0, 1.5], 4)
Y = np.array([1.0, 3, 2, 0, 1, 0, 7, 4, 9, 2, 2, 5])
POINT = np.array([[0.6, -0.3]])  # the location of the latent variables, and the log of their scale
INTERCEPT = LatentSet("mu", "a", LEVELS, 4, np.ones((1, 12)))
SETS = {
    "one": [INTERCEPT],
    "two": [INTERCEPT._replace(matrix=np.array([np.ones(12), X]))],
    "crossed": [INTERCEPT, LatentSet("mu", "b", np.arange(12) % 3, 3, np.ones((1, 12)))],
}


def logistic(location, scale, size):
    return pm.Logistic("z", location, scale, shape=size)


def normal(location, scale, size):
    return pm.Normal("z", location, scale, shape=size)


def counts(shift, y):
    pm.Poisson("y", pt.exp(shift), observed=y)


def measurements(shift, y):
    pm.Normal("y", shift, 2.0, observed=y)


def loadings(pattern):
    matrix = np.zeros((12, pattern.size))
    matrix[np.arange(12), pattern.index] = np.concatenate(pattern.matrices)
    return matrix


def integral_of(latent, observe, sets, method, restricted=None):
    pattern = Pattern(SETS[sets])
    with working_on_graphs(), pm.Model() as model:
        z = latent(pm.Flat("location"), pm.HalfFlat("scale"), pattern.size)
        y = pm.Data("data", Y, shape=(None,))
        shift = pm.Data("loadings", loadings(pattern), shape=(None, pattern.size)) @ z
        observe(shift, y)
        roots = [pt.constant(np.eye(len(matrix))) for matrix in pattern.matrices]
        density = JointDensity(JointModel(model, {Key("y"): y}, z, [shift], roots))
    return Integral(Joint(density, {Key("y"): Y}, {}, pattern), method, restricted)


def assert_gradient_is_that_of_the_value(integral, tolerance):
    values = [integral.evaluate(POINT + 0.004 * step * np.eye(2))[0] for step in (-2, -1, 1, 2)]
    differences = np.array([1, -8, 8, -1]) @ values / (12 * 0.004)
    assert integral.evaluate(POINT)[1][0] == pytest.approx(differences, abs=tolerance)


@pytest.mark.parametrize(
    ("sets", "method"), [("one", "exact"), ("one", "quadrature"), ("two", "quadrature"), ("crossed", "laplace")]
)
def test_centred_normal_variables_give_the_closed_form(sets, method):
    integral = integral_of(normal, measurements, sets, method)
    matrix = loadings(integral.pattern)
    marginal = stats.multivariate_normal(0.6 * matrix.sum(axis=1), np.exp(-0.6) * matrix @ matrix.T + 4 * np.eye(12))
    assert integral.evaluate(POINT)[0][0] == pytest.approx(marginal.logpdf(Y), abs=1e-10)
    assert integral.shares(POINT).sum() == pytest.approx(marginal.logpdf(Y), abs=1e-10)
    assert_gradient_is_that_of_the_value(integral, 1e-7)


def test_a_restricted_integral_allows_for_the_information_about_the_coefficient():
    integral = integral_of(normal, measurements, "one", "exact", X[None])
    matrix = loadings(integral.pattern)
    marginal = stats.multivariate_normal(np.full(12, 0.6), np.exp(-0.6) * matrix @ matrix.T + 4 * np.eye(12))
    information = X @ np.linalg.solve(marginal.cov, X)
    expected = marginal.logpdf(Y) + np.log(2 * np.pi / information) / 2
    assert integral.evaluate(POINT)[0][0] == pytest.approx(expected, abs=1e-10)
    assert_gradient_is_that_of_the_value(integral, 1e-7)


def test_quadrature_takes_the_latent_density_from_the_graph():
    def joint(z, y):
        return stats.logistic(0.6, np.exp(-0.3)).pdf(z) * stats.poisson(np.exp(z)).pmf(y).prod()

    expected = sum(np.log(integrate.quad(joint, -15, 6, (y,), epsabs=0)[0]) for y in Y.reshape(4, 3))
    integral = integral_of(logistic, counts, "one", "quadrature")
    assert integral.evaluate(POINT)[0][0] == pytest.approx(expected, abs=1e-7)
    assert_gradient_is_that_of_the_value(integral, 1e-6)
    laplace = integral_of(logistic, counts, "one", "laplace")
    assert laplace.evaluate(POINT)[0][0] + laplace.error(POINT)[0] == pytest.approx(expected, abs=1e-5)


def test_the_gradient_of_laplaces_approximation_allows_for_a_skewed_latent_density():
    assert_gradient_is_that_of_the_value(integral_of(logistic, counts, "crossed", "laplace"), 1e-7)


def test_rows_that_read_the_latent_variables_directly_are_refused():
    def leaking(shift, y):
        counts(shift + pm.modelcontext(None)["z"].sum(), y)

    with pytest.raises(ValueError, match="other than through the shifts"):
        integral_of(normal, leaking, "one", "laplace")
