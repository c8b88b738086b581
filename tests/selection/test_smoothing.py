"""Smoothing only the largest weights, in any process, gives what ArviZ gives from all of them."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from modinf_pymc._cores import shared_map
from modinf_pymc._selection.smoothing import importance_weights, leave_one_out


def log_likelihoods(n_draws):
    means = np.random.default_rng(0).normal(0, 0.4, n_draws)
    return stats.norm.logpdf(np.array([0.0, 1.0, 3.0, 8.0, 40.0])[:, None], means) - 900


@pytest.mark.parametrize(("n_draws", "efficiency"), [(4000, 1.0), (4000, 1.7), (4000, 0.1), (4000, 0.03), (200, 1.0)])
def test_against_arviz_on_all_draws(n_draws, efficiency):
    terms = log_likelihoods(n_draws)
    weights, k = array_stats.psislw(terms, r_eff=efficiency)
    expected = [special.logsumexp(weights + terms, axis=1), k]
    np.testing.assert_allclose(leave_one_out(importance_weights(terms, efficiency)), expected, rtol=1e-9)


def test_rows_that_cannot_be_smoothed():
    terms = np.full((4, 4000), -2.0)
    terms[1, 7], terms[2], terms[3, :2000] = -np.inf, -np.inf, -5.0
    with np.errstate(all="ignore"):
        densities, k = leave_one_out(importance_weights(terms, 1.0))
    np.testing.assert_allclose(densities, [-2, -np.inf, -np.inf, -np.log((np.exp(2) + np.exp(5)) / 2)])
    assert k.tolist() == [0, np.inf, 0, np.inf]


def test_helpers_keep_the_order():
    assert list(shared_map(abs, range(0, -50, -1), 2)) == list(range(50))


@pytest.mark.slow
def test_helpers_give_the_same_numbers():
    tasks = [importance_weights(log_likelihoods(4000) * scale, 1.0) for scale in (1, 2, 3, 4)]
    np.testing.assert_array_equal(*(list(shared_map(leave_one_out, tasks, cores)) for cores in (1, 2)))
