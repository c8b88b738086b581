"""The shared numerical routines, against results that are known exactly."""

import numpy as np
import pytest
from scipy import special

from modinf_pymc._families._ops import NUMPY
from modinf_pymc._numerics.bfgs import bfgs
from modinf_pymc._numerics.differences import CentralDifference
from modinf_pymc._numerics.mixtures import log_sum, mixture_moments
from modinf_pymc._numerics.quadrature import tanh_sinh
from modinf_pymc._numerics.scale import Scale


@pytest.mark.parametrize("order", [2, 4])
def test_differences_are_exact_for_a_polynomial_of_their_order(order):
    u = np.array([[1.0, 2.0], [-3.0, 0.5], [0.0, 4.0]])
    value, slopes = CentralDifference(0.25, order).expansion(lambda x: (x**order).sum(axis=-1), u, np.eye(2)[:, None])
    assert value == pytest.approx((u**order).sum(axis=1))
    assert np.allclose(slopes.T, order * u ** (order - 1), rtol=1e-12)


def test_tanh_sinh_integrates_a_singularity_at_an_end():
    log_odds, slopes = tanh_sinh(np.arange(-40, 41) / 8)
    assert slopes @ special.expit(-log_odds) ** -0.5 / 8 == pytest.approx(2, rel=1e-12)


def test_bfgs_marks_only_the_runs_that_reach_a_maximum():
    def function(x, runs):
        return (counts[runs] * x - np.exp(x)).sum(axis=1), counts[runs] - np.exp(x)

    counts = np.array([[1.2, 0.7], [0.0, 1.0]])  # the second has its supremum at minus infinity
    start = np.zeros((2, 2))
    points, converged = bfgs(function, start, *function(start, [0, 1]), np.array([np.eye(2)] * 2), 10, 1e-12)
    assert converged.tolist() == [True, False]
    assert points[0] == pytest.approx(np.log(counts[0]))


def test_sums_over_parts_cope_with_infinities():
    with np.errstate(all="ignore"):
        sums = log_sum([np.array([-1e4, -np.inf, np.inf]), np.array([-1e4, -np.inf, 0])], NUMPY)
        moments = mixture_moments([(0.5, -1.0, 1.0), (0.5, 3.0, 2.0), (0.0, np.inf, np.nan)])
    assert sums == pytest.approx([np.log(2) - 1e4, -np.inf, np.inf])
    assert moments == (1, 5.5)


def test_a_scales_jacobian_is_that_of_its_inverse():
    scale = Scale(np.array([-np.inf, 1, -np.inf, 1]), np.array([np.inf, np.inf, 2, 4]))
    with np.errstate(all="ignore"):
        _, (slopes,) = CentralDifference(1e-5).expansion(scale.inverse, np.full(4, 0.3), np.ones((1, 4)))
        assert np.exp(scale.log_jacobian(np.full(4, 0.3))) == pytest.approx(slopes)
