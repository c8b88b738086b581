"""A spec's prior draws come from PyMC's generators. SciPy's distributions check them."""

import numpy as np
import pytest
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._backend.bind import bind
from modinf_pymc._spec.distributions import PRIORS

DATA = {"y": [0.5, 1.5, 4.0], "x": [0.0, 1.0, 3.0], "g": ["a", "b", "a"]}
SIZE = 4000


def draws_of(model, data=DATA, seed=0):
    bound = bind(model, data)
    return bound, dict(zip(bound.names, bound.prior_draws(SIZE, np.random.default_rng(seed)).T, strict=True))


@pytest.mark.parametrize("first", ["1.5", "sigma"])
@pytest.mark.parametrize("name", [name for name, kind in PRIORS.items() if kind.scipy])
def test_draws_follow_each_prior_given_the_parameter_that_it_reads(name, first):
    arguments = [first, "3", "1", "6"][: len(PRIORS[name].arguments)]
    priors = {"mu": f"{name}({', '.join(arguments)})", "sigma": "Uniform(0.5, 2.5)"}
    bound, drawn = draws_of(mi.Model("normal", "y", priors=priors))
    uniforms = bound.design.priors["mu"].frozen(drawn).cdf(drawn["mu"])
    assert stats.kstest(uniforms, "uniform").pvalue > 1e-4


def test_group_effects_have_the_drawn_spread_and_a_seed_fixes_the_draws():
    model = mi.Model("normal", "y ~ (x | g)")
    first, again, other = (draws_of(model, seed=seed)[1] for seed in (0, 0, 1))
    a, b = (first[f"{column}|g[b]"] / first[f"sd({column}|g)"] for column in ("Intercept", "x"))
    r = first["cor(Intercept,x|g)"]
    assert stats.kstest((b - r * a) / np.sqrt(1 - r**2), "norm").pvalue > 1e-4
    assert (first["sigma"] == again["sigma"]).all()
    assert (first["sigma"] != other["sigma"]).all()


def test_correlations_of_many_columns_have_the_lkj_marginal():
    data = dict(zip("abcde", np.random.default_rng(0).normal(size=(5, 9)), strict=True))
    _, drawn = draws_of(mi.Model("multivariate_normal", "columns(a, b, c, d, e)", priors={"cor": "LKJCorr(2)"}), data)
    for name in ("cor(a,b)", "cor(b,d)", "cor(d,e)"):
        assert stats.kstest(drawn[name], stats.beta(3.5, 3.5, -1, 2).cdf).pvalue > 1e-4


def test_cuts_are_drawn_in_order():
    _, drawn = draws_of(mi.Model("ordinal", priors={"cut": "Normal(0, 1)"}), [0, 1, 2])
    assert stats.kstest(stats.norm.cdf(drawn["cut[1|2]"]) ** 2, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("prior", ["HalfNormal(mu)", "Uniform(mu, 9)"])
def test_a_prior_that_its_parent_can_make_invalid_is_named(prior):
    with pytest.raises(mi.SpecError, match="for 'sigma' is not valid"):
        draws_of(mi.Model("normal", "y", priors={"mu": "Normal(0, 1)", "sigma": prior}))
