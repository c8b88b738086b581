"""One conformance suite, which every family of single numbers passes."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import EVERY_FAMILY, close, free_model, log_density, maximise, simulate, some_slow
from scipy import integrate, stats

import modinf_pymc as mi
from modinf_pymc._families import family_names, get_family
from modinf_pymc._families._ops import NUMPY
from modinf_pymc._families._special import beta_tails, gamma_tails, student_tails

WITH_THEIR_OWN_SUITES = ["multivariate_normal", "ordinal"]  # their parameters are vectors and matrices

every_family = pytest.mark.parametrize("family", sorted(EVERY_FAMILY))
every_family_at_length = pytest.mark.parametrize("family", some_slow(sorted(EVERY_FAMILY)))


def fixed_model(family):
    return mi.Model(family, fixed=EVERY_FAMILY[family][0])


def truth_of(family):
    truth, make, _ = EVERY_FAMILY[family]
    return make(**truth)


def test_the_suite_covers_every_family():
    assert sorted([*EVERY_FAMILY, *WITH_THEIR_OWN_SUITES]) == list(family_names())


@every_family
def test_pymc_density_equals_scipy(family):
    y = simulate(family, 40)
    expected = log_density(truth_of(family), y)
    model = mi.to_pymc(fixed_model(family), y)
    assert model.compile_logp(sum=False, mode="FAST_COMPILE")({})[0] == close(expected, 1e-10)
    fit = mi.fit_ml(fixed_model(family), y)
    assert (fit.loglik, fit.n_params, fit.status) == (close(expected.sum(), 1e-12), 0, "ok")


@every_family
def test_total_mass_mean_and_quantiles(family):
    predictive, truth = mi.prior_predictive(fixed_model(family)), truth_of(family)
    if get_family(family).discrete:
        assert predictive.prob(np.arange(400)).sum() == close(1, 1e-12)
        assert predictive.prob([-1, 0.5]).tolist() == [0, 0]
    else:
        edges = np.unique([*truth.support(), truth.median()])
        assert sum(integrate.quad(predictive.prob, *ends)[0] for ends in itertools.pairwise(edges)) == close(1)
        assert predictive.interval(0.9) == close(truth.ppf([0.05, 0.95]))
    assert predictive.mean() == close(truth.mean())
    assert predictive.cdf([0.5, 1, 2]) == close(truth.cdf([0.5, 1, 2]))


@every_family_at_length
def test_draws_follow_the_distribution(family):
    y = simulate(family, 40)
    point = 0.4 if family == "beta" else 0 if family == "bernoulli" else 1
    share = truth_of(family).cdf(point)
    for fit in (mi.fit_ml(fixed_model(family), y), mi.sample(fixed_model(family), y, seed=1)):
        draws = mi.predict(fit, seed=1).draws()
        assert abs((draws <= point).mean() - share) < 4.5 * np.sqrt(share * (1 - share) / len(draws))


@every_family
def test_values_outside_the_support_name_their_row(family):
    for value in [*EVERY_FAMILY[family][2], np.inf, np.nan]:
        y = simulate(family, 5).astype(float)
        y[3] = value
        with pytest.raises(mi.DataError, match="row 3"):
            mi.fit_ml(free_model(family), y)


@every_family
def test_parameters_are_recovered_and_the_likelihood_is_scipys(family):
    truth, make, _ = EVERY_FAMILY[family]
    y = simulate(family, 3001)
    fit = mi.fit_ml(free_model(family), y)
    free = [name for name in truth if name != "n"]
    found = {"p": fit.params.to_numpy()} if family == "categorical" else fit.params.to_dict()
    assert fit.status == "ok"
    assert fit.loglik == close(
        log_density(
            make(**truth | found), np.clip(y, y.min() + 1e-15, y.max() - 1e-15) if family == "uniform" else y
        ).sum(),
        1e-10,
    )
    errors = fit.stderr.fillna(4 / len(y)).to_numpy()
    assert (np.abs(fit.params.to_numpy() - np.hstack([truth[name] for name in free])) < 4.5 * errors).all()


@pytest.mark.parametrize("family", some_slow(sorted(set(EVERY_FAMILY) - {"categorical", "uniform"})))
def test_the_optimum_equals_a_derivative_free_search(family):
    truth, make, _ = EVERY_FAMILY[family]
    y, free = simulate(family, 61), [name for name in truth if name != "n"]
    best = maximise(
        lambda p: log_density(make(**truth | dict(zip(free, p, strict=True))), y).sum(), [truth[name] for name in free]
    )
    assert mi.fit_ml(free_model(family), y).params[free].to_numpy() == close(best)


@every_family_at_length
def test_weights_equal_repeated_rows(family):
    frame = pd.DataFrame({"y": simulate(family, 41), "w": np.random.default_rng(1).integers(0, 4, 41)})
    for fit in (mi.fit_ml, mi.fit_map):
        weighted = fit(free_model(family, "y", weights="w"), frame)
        repeated = fit(free_model(family), np.repeat(frame.y, frame.w))
        assert weighted.status == repeated.status != "not_converged"
        assert weighted.summary().to_numpy() == pytest.approx(repeated.summary().to_numpy(), rel=1e-6, nan_ok=True)
        assert (weighted.loglik, weighted.n_obs) == (close(repeated.loglik), frame.w.sum())


@every_family_at_length
def test_the_compiled_posterior_is_that_of_the_plain_pymc_model(family):
    y = simulate(family, 50)
    fit, model = mi.fit_map(free_model(family), y), mi.to_pymc(free_model(family), y)
    from pymc.model.transform.conditioning import remove_value_transforms

    from modinf_pymc._backend.objective import Objective
    from modinf_pymc._backend.problem import MAP
    from modinf_pymc._inference.optimise.scaling import make_problem

    problem = make_problem(fit._bound, MAP)
    u = problem.starts[0] + 0.1
    values = dict(zip(fit.params.index, problem.constrain(u), strict=True))
    point = {"p": np.array(list(values.values()))} if family == "categorical" else values
    model.rvs_to_initial_values = dict.fromkeys(model.rvs_to_initial_values)
    plain = remove_value_transforms(model).compile_logp(mode="FAST_COMPILE")(point)
    with np.errstate(all="ignore"):
        assert Objective([problem]).value(u[None])[0] == close(plain, 1e-10)


@every_family
def test_the_spec_round_trips(family):
    for model in (fixed_model(family), free_model(family, "my y", weights="w")):
        again = mi.Model.from_dict(json.loads(json.dumps(model.to_dict())))
        assert again == model == pickle.loads(pickle.dumps(model))
        assert hash(again) == hash(model)


@pytest.mark.parametrize("family", [name for name in family_names() if get_family(name).censors])
def test_tails_equal_scipy(family):
    y, truth = simulate(family, 30).astype(float), truth_of(family)
    with np.errstate(all="ignore"):
        lower, upper = get_family(family).tails(
            y, {k: np.float64(v) for k, v in EVERY_FAMILY[family][0].items()}, NUMPY
        )
    assert np.exp(lower) == close(truth.cdf(y), 1e-8)
    assert np.exp(upper) == close(1 - truth.cdf(y), 1e-8)


@pytest.mark.parametrize("shape", [0.01, 0.3, 1.0, 12.0, 1e4])
def test_integrated_tails_hold_for_extreme_shapes(shape):
    q = np.array([1e-2, 0.3, 0.5, 0.9, 1 - 1e-9])
    cases = [
        (stats.gamma(shape), lambda x: gamma_tails(np.log(x), shape, NUMPY)),
        (stats.beta(shape, 3.0), lambda x: beta_tails(np.log(x) - np.log1p(-x), shape, 3.0, NUMPY)),
        (stats.t(shape + 0.5), lambda x: student_tails(x, shape + 0.5, NUMPY)),
    ]
    for distribution, tails in cases:
        x = distribution.ppf(q)
        with np.errstate(all="ignore"):
            assert np.array(tails(x)) == close(np.array([distribution.logcdf(x), distribution.logsf(x)]), 0, 2e-7)
