"""`pm.find_MAP` finds the estimate, and `refit` agrees with it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from oracles import FAMILIES, close, free_model, simulate
from pytensor.compile.mode import Mode
from scipy import optimize, stats

import modinf_pymc as mi
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.compiled import reusable
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.problem import MAP, ML
from modinf_pymc._inference.optimise.scaling import make_problem

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": 1e6 + RNG.normal(size=120), "g": np.arange(120) % 3, "seen": RNG.random(120) < 0.7})
DATA = DATA.assign(k=RNG.poisson(np.exp(DATA.x - 1e6)), t=RNG.weibull(2, 120), two=RNG.normal(4 * (DATA.g == 0), 1))


def curve(data):
    with pm.Model() as model:
        pm.Poisson("k", pm.HalfNormal("level", 5) * pm.math.exp(pm.Normal("slope") * (data.x - 1e6)), observed=data.k)
    return model


MODELS = {
    "poisson": mi.Model("poisson", "k ~ x"),
    "negative binomial": mi.Model("negative_binomial", "k"),
    "gamma": mi.Model("gamma", "t"),
    "censored": mi.Model("weibull", "censored(t, seen) ~ x"),
    "spread": mi.Model("normal", ["two ~ x", "sigma ~ x"]),
    "mixture": mi.Model("normal", "two", components=2),
    "custom": mi.CustomModel(curve),
}


def distance(fit, model, monkeypatch, **options):
    """Give how many standard errors lie between what `pm.find_MAP` returns, by name, and the final estimate."""
    real, calls = pm.find_MAP, []

    def spy(*args, **keywords):
        calls.append((keywords["model"], real(*args, **keywords | options)))
        return calls[-1][1]

    monkeypatch.setattr(pm, "find_MAP", spy)
    estimate = fit(model, DATA)
    ((built, found),) = calls
    assert estimate.status == "ok"
    # A CustomModel may observe several variables, so its log-likelihood is one potential.
    assert "log-likelihood" in built.named_vars if isinstance(model, mi.CustomModel) else len(built.observed_RVs) == 1
    found |= {f"w[{j}]": share for j, share in enumerate(found.get("w", ()))}
    return (
        ((pd.Series({name: float(found[name]) for name in estimate.params.index}) - estimate.params) / estimate.stderr)
        .abs()
        .max()
    )


@pytest.mark.parametrize("fit", [mi.fit_ml, mi.fit_map])
@pytest.mark.parametrize("name", MODELS)
def test_what_find_map_returns_is_the_estimate(fit, name, monkeypatch):
    assert distance(fit, MODELS[name], monkeypatch) < 0.01


def poisson_loglik(intercept, slope):
    return stats.poisson.logpmf(DATA.k, np.exp(intercept + slope * (DATA.x - 1e6))).sum()


def mixture_loglik(first, second, first_sd, second_sd, share):
    densities = stats.norm.pdf(DATA.two.to_numpy()[:, None], [first, second], [first_sd, second_sd])
    return np.log(densities @ [share, 1 - share]).sum()


def mixed_loglik(mean, sigma, sd):
    shared = np.equal.outer(UNBALANCED.g.to_numpy(), UNBALANCED.g.to_numpy())
    return stats.multivariate_normal(cov=sigma**2 * np.eye(len(shared)) + sd**2 * shared).logpdf(UNBALANCED.two - mean)


UNBALANCED = DATA[(DATA.g > 0) | (DATA.index < 9)][:40]
# A model with its data, and its log-likelihood in SciPy with a start.
KINDS = {
    "spec": (MODELS["poisson"], DATA, poisson_loglik, [0, 1]),
    "mixture": (MODELS["mixture"], DATA, mixture_loglik, [0.1, 4, 1, 1, 0.6]),
    "mixed": (mi.Model("normal", "two ~ (1 | g)"), UNBALANCED, mixed_loglik, [1, 1, 2]),
    "custom": (MODELS["custom"], DATA, poisson_loglik, [0, 1]),
}


def fit_and_maximum(kind):
    model, data, loglik, start = KINDS[kind]
    best = optimize.minimize(lambda p: -loglik(*p), start, method="Nelder-Mead", options={"fatol": 1e-10})
    return mi.fit_ml(model, data), pytest.approx(-best.fun, abs=1e-6)


def stay_at_the_start(monkeypatch, methods):
    """Make `pm.find_MAP` return its start under these methods."""
    real = pm.find_MAP

    def find_map(method, *, model, initvals, **options):
        if method not in methods:
            return real(method, model=model, initvals=initvals, **options)
        return pm.initial_point.make_initial_point_fn(model=model, overrides=initvals, jitter_rvs=set())(0)

    monkeypatch.setattr(pm, "find_MAP", find_map)


@pytest.mark.parametrize("kind", KINDS)
def test_the_values_are_wrong_if_find_map_returns_its_start(kind, monkeypatch):
    right, maximum = fit_and_maximum(kind)
    assert (right.status, right.loglik) == ("ok", maximum)
    stay_at_the_start(monkeypatch, ["L-BFGS-B", "BFGS"])
    wrong, _ = fit_and_maximum(kind)
    assert wrong.loglik != maximum
    assert ((wrong.params - right.params) / right.stderr).abs().max() > 0.1
    assert wrong.status == "not_converged"
    assert "pm.find_MAP stopped short" in wrong.notes[0]


@pytest.mark.parametrize("kind", KINDS)
def test_find_map_gets_a_second_start_where_its_first_search_fails(kind, monkeypatch):
    stay_at_the_start(monkeypatch, ["L-BFGS-B"])
    fit, maximum = fit_and_maximum(kind)
    assert (fit.status, fit.loglik) == ("ok", maximum)


def test_find_map_still_calls_the_members_that_a_reusable_model_keeps(monkeypatch):
    def watch(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **options: calls.append(name) or real(*args, **options))

    calls = []
    mi.fit_ml(MODELS["poisson"], DATA)
    watch(reusable._WithGradient, "make_node")
    for name in ("logp", "dlogp", "d2logp", "logp_dlogp_function", "compile_fn", "replace_rvs_by_values"):
        watch(pm.Model, name)
    mi.fit_ml(MODELS["poisson"], DATA)
    assert set(calls) == {"make_node"}, (
        f"In PyMC {pm.__version__}, find_MAP no longer takes its density from model.logp(jacobian=False) and its "
        "values from model.compile_fn(model.unobserved_value_vars) alone, so ReusableModel does not spare it "
        f"deriving them on every fit. A second fit called {sorted(set(calls))}. Update _backend/compiled/reusable.py."
    )


def lent(model, data, goal):
    problem = make_problem(bind(model, data, "error"), goal)
    return problem, problem.model()


@pytest.mark.parametrize("goal", [ML, MAP], ids=["ml", "map"])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "custom"])
def test_a_model_that_is_used_again_has_pymcs_own_density_of_the_new_data(name, goal):
    with lent(MODELS[name], DATA[:70], goal)[1] as first:
        first.logp(jacobian=False)
    problem, loan = lent(MODELS[name], DATA, goal)
    with loan as model:
        fresh, point = problem.build().model, split(problem.starts[0] + 0.05, problem.compiled.shapes)
        values = []
        for own, density in ((model, model.logp(jacobian=False)), (fresh, pm.Model.logp(fresh, jacobian=False))):
            outputs = [density, *pytensor.grad(density, own.value_vars)]
            values.append(np.hstack(pytensor.function(own.value_vars, outputs, mode=Mode("py", None))(*point)))
    assert model is first
    assert values[0] == pytest.approx(values[1], rel=1e-9, abs=1e-9)


def test_a_model_in_the_cache_keeps_no_long_data():
    with lent(MODELS["poisson"], pd.concat([DATA] * 10), ML)[1] as model:
        assert max(variable.get_value().size for variable in model.data_vars) == 2400
    assert max(variable.get_value().size for variable in model.data_vars) <= 4


def test_models_of_one_structure_keep_their_own_names(monkeypatch):
    mi.fit_ml(mi.Model("poisson", "k ~ two"), DATA)
    assert distance(mi.fit_ml, mi.Model("poisson", "k ~ t"), monkeypatch) < 0.01


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "categorical"])
def test_refit_agrees_with_fit_ml_and_makes_no_call(family, monkeypatch):
    data, model = pd.DataFrame({"y": simulate(family, 160), "g": np.arange(160) % 2}), free_model(family, "y")
    alone = pd.concat([mi.fit_ml(model, rows).summary() for _, rows in data.groupby("g")])
    monkeypatch.delattr(pm, "find_MAP")
    together = mi.fit_many(model, data, by="g")
    assert together["estimate"].to_numpy() == close(alone["estimate"].to_numpy())
    assert together["stderr"].to_numpy() == pytest.approx(alone["stderr"].to_numpy(), rel=1e-5, nan_ok=True)
