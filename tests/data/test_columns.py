"""The columns that NumPy forms from a cached layout are those of formulaic's own model matrix."""

import itertools

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

import modinf_pymc as mi
from modinf_pymc._data import matrix
from modinf_pymc._data.columns import lay_out
from modinf_pymc._data.design import make_design

CONTRASTS = [
    "Treatment()",
    "Treatment('c')",
    "Sum",
    "Helmert",
    "Helmert(False)",
    "Helmert(True, True)",
    "Diff",
    "Diff(False)",
    "Poly",
    "Poly([1, 2, 4, 8])",
]
BASES = [
    "poly(x, 1)",
    "poly(x, 3)",
    "poly(x, 2, raw=True)",
    "bs(x, df=4)",
    "bs(x, df=5, include_intercept=True)",
    "cr(x, df=4, constraints='center')",
    "cc(x, df=4, constraints='center')",
    "scale(x)",
    "np.log(x)",
]
FORMS = ["{0}", "{0} + h", "{0}:h", "h:{0}", "{0}*h", "z + z:{0}", "h + h:{0}", "{0}*h*z", "{0}:h:k", "{0}*one"]


def rows(seed, size=60):
    rng = np.random.default_rng(seed)
    labels = {"g": "abcd", "h": "pqr", "k": "uv", "one": "w"}
    columns = {name: rng.permutation(np.resize(list(levels), size)) for name, levels in labels.items()}
    return pd.DataFrame(columns | {name: rng.uniform(1, 3, size) for name in "xyz"})


def assert_as_formulaic(side, data):
    design = make_design(mi.Model("normal", f"y ~ {side}"), data)
    expected = model_matrix(side, data)
    np.testing.assert_allclose(design.rows.get("matrix", "mu"), expected.to_numpy(float), atol=1e-12, err_msg=side)
    assert design.encoder.matrices["mu"].names == tuple(expected.columns), side


@pytest.mark.parametrize("factor", [*(f"C(g, {contrast})" for contrast in CONTRASTS), *BASES])
def test_each_factor_in_each_form(factor):
    for seed, (intercept, form) in enumerate(itertools.product("10", FORMS)):
        assert_as_formulaic(f"{intercept} + {form.format(factor)}", rows(seed))


def test_random_sets_of_terms():
    rng = np.random.default_rng(0)
    for seed in range(60):
        factors = [f"C(g, {rng.choice(CONTRASTS)})", rng.choice(BASES), "C(h, Sum)", "k", "z"]
        terms = [":".join(rng.choice(factors, rng.integers(1, 4), replace=False)) for _ in range(4)]
        assert_as_formulaic(" + ".join([rng.choice(["0", "1"]), *terms]), rows(seed))


def test_many_levels_in_several_chunks(monkeypatch):
    monkeypatch.setattr(matrix, "_CHUNK_CELLS", 20_000)
    data = rows(0, 600).assign(g=np.arange(600) % 150)
    assert_as_formulaic("C(g, Sum) + z:k", data)


def test_tables_of_one_structure_share_a_layout():
    assert_as_formulaic("g*x", rows(0))
    misses = lay_out.cache_info().misses
    assert_as_formulaic("g*x", rows(1).assign(g=lambda data: data.g.str.upper()))
    assert lay_out.cache_info().misses == misses
