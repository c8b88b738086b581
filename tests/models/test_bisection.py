import numpy as np
import pytest
from scipy import optimize, stats

import modinf_pymc as mi
from modinf_pymc._numerics.roots import bisect, bracket


def test_every_float_is_found_exactly():
    wanted = np.array([-1e300, -2.5, -1e-300, 0.0, 5e-324, 1e-120, np.pi, 1e308])
    found = bisect(lambda x, _: x - wanted, np.full(8, -np.inf), np.full(8, np.inf), discrete=False)
    assert found.tolist() == wanted.tolist()


def test_every_count_is_found_exactly():
    wanted = np.array([0.0, 1.0, 77.0, 2.0**53 - 1, 2.0**53])
    assert bisect(lambda x, _: x - wanted, -1, 2.0**53, discrete=True).tolist() == wanted.tolist()


def test_a_bracket_widens_either_way_up_to_its_limits():
    def excess(x, _):
        return x - np.array([-1e200, 0.5, 1e40, 1e300, np.nan])

    ends = bracket(excess, np.zeros(5), np.ones(5), 1e-300, (-np.inf, 1e100))
    np.testing.assert_array_equal(bisect(excess, *ends, discrete=False), [-1e200, 0.5, 1e40, 1e100, np.nan])


def test_a_tiny_quantile_of_a_mixture_keeps_its_digits():
    fixed = {"alpha[0]": 0.02, "beta[0]": 1.0, "alpha[1]": 50.0, "beta[1]": 1.0, "w[0]": 0.5, "w[1]": 0.5}
    fit = mi.fit_ml(mi.Model("gamma", components=2, fixed=fixed), [0.1, 50.0])
    log_x = optimize.brentq(lambda t: stats.gamma([0.02, 50]).cdf(np.exp(t)).mean() - 0.025, -600, 5, xtol=1e-13)
    found = mi.intervals(fit, ["quantile(0.025)"], method="wald")["estimate"].item()
    assert np.log([found, mi.predict(fit).quantile(0.025)]) == pytest.approx([log_x] * 2, abs=1e-9)
