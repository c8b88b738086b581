"""Each fast path gives what the plain path gives."""

import numpy as np
import pandas as pd
import pytest
from oracles import close, simulate

import modinf_pymc as mi
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, POSTERIOR
from modinf_pymc._backend.spec import sufficient
from modinf_pymc._calls import quiet
from modinf_pymc._data import distribution
from modinf_pymc._inference.methods.estimate import estimates
from modinf_pymc._inference.optimise.scaling import make_problem

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.normal(size=500), "o": RNG.normal(size=500), "w": RNG.integers(1, 4, 500), "g": RNG.integers(0, 5, 500)}
)
DATA = DATA.assign(
    y=np.exp(DATA.x + RNG.normal(size=500)), k=RNG.poisson(3, 500), huge=RNG.integers(0, 5, 500) * 10**6, hit=DATA.o > 0
)
DATA = DATA.assign(few=DATA.k % 3, trials=2 + DATA.g, entry=np.where(DATA.hit, 2, np.nan))


def density(model, offsets):
    with quiet():
        problem = make_problem(bind(model, DATA), POSTERIOR)
        u = problem.starts[0] + offsets[:, : problem.dim]
        stack = Objective([problem])
        return problem.n_rows, np.c_[np.c_[stack.gradient(u)], stack.information(u).reshape(len(u), -1)]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("bernoulli", "hit", {}),
        ("poisson", "k", {}),
        ("negative_binomial", "huge", {}),
        ("poisson", "censored(few, hit)", {}),
        ("binomial", "few", {"fixed": {"n": "trials"}}),
        ("poisson", "trials", {"truncate": {"lower": "entry"}}),
        ("normal", "y", {}),
        ("lognormal", "y", {}),
        ("normal", "log(y) ~ x + offset(o)", {}),
        ("normal", "y ~ x + o", {"priors": {"o": "HalfNormal(1)"}}),
    ],
)
def test_sufficient_statistics_give_the_density_of_all_rows(family, formula, options, weights, monkeypatch):
    model, offsets = (
        mi.Model(family, formula, weights=weights, **options),
        np.random.default_rng(1).normal(0, 0.3, (3, 9)),
    )
    few, short = density(model, offsets)
    monkeypatch.setattr(sufficient, "SHORTEN_FROM", 10**9)
    many, plain = density(model, offsets)
    assert (few <= 15, many) == (True, 500)
    assert short == close(plain, 1e-8, 1e-8)


@pytest.mark.parametrize(
    "model",
    [
        mi.Model("student_t", "y ~ x"),
        mi.Model("gamma", "censored(y, hit)"),
        mi.Model("weibull", "y", components=2),
        mi.Model("poisson", "k ~ (x | g)"),
    ],
    ids=lambda model: model.family,
)
def test_the_vectorised_graph_equals_pymcs_own_functions(model):
    import pytensor

    with quiet(), pytensor.config.change_flags(cxx=""):
        problem = make_problem(bind(model, DATA[:30]), POSTERIOR)
        built, points = problem.build().model, problem.starts[0] + [[0.1], [-0.2]]
        function = built.compile_fn([built.logp() + problem.constant, built.dlogp()], mode="FAST_COMPILE")
        names = [variable.name for variable in built.value_vars]
        theirs = [np.hstack(function(dict(zip(names, split(u, problem.compiled.shapes), strict=True)))) for u in points]
        assert np.column_stack(Objective([problem]).gradient(points)) == close(np.array(theirs), 1e-11)


def test_refit_equals_fit_ml_beside_degenerate_and_badly_scaled_groups():
    groups = [simulate("weibull", 33 + i, i) * scale for i, scale in enumerate([1, 1e-9, 1e9, 1, 1])]
    groups += [np.full(40, 2.0), 1e9 + np.arange(40.0), np.r_[np.ones(39), 1e100]]
    model = mi.Model("weibull")
    with quiet():
        together = estimates([bind(model, y) for y in groups], ML)
    for y, fit in zip(groups, together, strict=True):
        alone = mi.fit_ml(model, y)
        assert fit.status == alone.status
        assert fit.summary().to_numpy() == pytest.approx(alone.summary().to_numpy(), rel=1e-6, nan_ok=True)


def test_scores_do_not_depend_on_the_size_of_a_chunk(monkeypatch):
    def scores():
        return mi.compare(
            [mi.Model("normal", "y ~ x")], DATA[:40], criteria=["loo", "waic"], max_refits=0, seed=1
        ).table

    whole = scores()
    monkeypatch.setattr(distribution, "CHUNK_CELLS", 12_000)
    pd.testing.assert_frame_equal(scores(), whole, rtol=1e-12)


def test_the_interpreter_divides_whole_numbers_whatever_ran_before():
    import pytensor.tensor as pt

    from modinf_pymc._backend.compiled.interpreter import interpret

    for dtype in ("float32", "int8", "int64"):
        x = pt.scalar(dtype=dtype)
        assert interpret([x], [pt.reciprocal(x)])(np.array(2, dtype))[0] == 0.5


@pytest.mark.parametrize("case", ["repeated", "distinct", "alike_at_first", "missing"])
def test_log_gamma_on_distinct_columns_is_log_gamma(case):
    import pytensor.tensor as pt
    from scipy.special import gammaln

    from modinf_pymc._backend.compiled.interpreter import interpret

    rng = np.random.default_rng(0)
    values = rng.uniform(1, 9, (1, 64, 1)) + (rng.uniform(0, 9, 120) if case == "distinct" else rng.poisson(4, 120))
    if case == "alike_at_first":
        values[0, 0] = 1.0
    if case == "missing":
        values[0, 0, :2] = np.nan
    x = pt.dtensor3()
    np.testing.assert_array_equal(interpret([x], [pt.gammaln(x)])(values)[0], gammaln(values))
