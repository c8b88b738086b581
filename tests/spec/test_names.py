"""Spaces in a name are free, unless they tell two names apart."""

import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a b", "ab"]).eval("y = 2 * `a b` + ab")
ROWS["y"] += np.random.default_rng(1).normal(0, 0.01, 40)
FORMULA = "y ~ `a b` + ab"


@pytest.mark.parametrize(("key", "value", "other", "estimate"), [("ab", 1, "a b", 2), ("`a b`", 2, "ab", 1)])
def test_only_the_named_coefficient_is_fixed(key, value, other, estimate):
    fit = mi.fit_ml(mi.Model("normal", FORMULA, fixed={key: value}), ROWS)
    assert fit.params[other] == pytest.approx(estimate, abs=0.01)


def test_a_name_that_could_be_either_is_refused():
    with pytest.raises(mi.SpecError, match="could mean"):
        mi.fit_ml(mi.Model("normal", FORMULA, fixed={"a  b": 1}), ROWS)


def test_quantities_tell_them_apart_and_a_coefficient_comes_before_a_constant():
    fit = mi.fit_ml(mi.Model("normal", FORMULA), ROWS)
    assert mi.intervals(fit, {"gap": "`a b` - ab"})["estimate"].item() == pytest.approx(1, abs=0.01)
    fit = mi.fit_ml(mi.Model("normal", "y ~ pi + ab"), ROWS.rename(columns={"a b": "pi"}))
    assert mi.intervals(fit, {"twice": "2 * pi"})["estimate"].item() == pytest.approx(4, abs=0.02)
