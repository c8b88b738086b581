import numpy as np
import pytest

import modinf_pymc as mi
from modinf_pymc._analysis.checks.replicate import maxima
from modinf_pymc._backend.problem import ML
from modinf_pymc._calls import quiet
from modinf_pymc._inference.optimise.scaling import make_problem


@pytest.mark.parametrize("family", ["poisson", "normal"])
def test_the_maxima_of_simulated_data_are_those_of_whole_fits(family):
    rng, model = np.random.default_rng(0), mi.Model(family, "y ~ x + (1 | g)")
    rows = {"g": np.repeat(range(8), 5), "x": rng.normal(size=40)}
    responses = [rng.poisson(np.exp(1 + rng.normal(0, sd, 8)[rows["g"]])).astype(float) for sd in (0.5, 0, 0, 1)]
    fits = [mi.fit_ml(model, rows | {"y": y}) for y in responses]
    with quiet():
        found = maxima(make_problem(fits[0]._bound, ML), [(y, None) for y in responses])
    np.testing.assert_allclose(found, [fit.loglik for fit in fits], atol=1e-4, rtol=0)
