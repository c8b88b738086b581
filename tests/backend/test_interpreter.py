"""The interpreter's own forms of a few operations agree with NumPy's and SciPy's, at extreme values too."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from modinf_pymc._backend.compiled.interpreter import interpret

EXTREMES = [0.0, -0.0, 700, -700, 800, -800, np.inf, -np.inf, np.nan]
OPERATIONS = {
    "sigmoid": (pt.sigmoid, special.expit),
    "softplus": (pt.softplus, lambda x: -special.log_expit(-x)),
    "switch": (lambda x: pt.where(x < 1, x, 0.0), lambda x: np.where(x < 1, x, 0.0)),
}


@pytest.mark.parametrize("size", [0, 5000])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_agrees_and_leaves_its_argument_alone(name, size):
    operation, reference = OPERATIONS[name]
    values = np.r_[EXTREMES, np.random.default_rng(0).normal(0, 10, size)]
    values.flags.writeable = False
    x = pt.dvector()
    (found,) = interpret([x], [operation(x)])(values)
    np.testing.assert_allclose(found, reference(values), rtol=1e-15)
