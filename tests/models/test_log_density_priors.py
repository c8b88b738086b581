import numpy as np
import pytest
from oracles import FLIPS, LINE, assert_within_mc_error, close
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.problem import POSTERIOR
from modinf_pymc._inference.nuts.initialise import place
from modinf_pymc._inference.optimise.poles import poles
from modinf_pymc._inference.optimise.scaling import make_problem

Y = np.array([2.1, 3.4, 1.9, 5.0, 4.2, 3.3, 2.8, 3.9])
REFERENCE = mi.Model("normal", priors={"mu": "Flat()", "sigma": "LogDensity(-log(sigma))"})
JEFFREYS = mi.Model("poisson", priors={"mu": "LogDensity(-log(mu) / 2)"})


def test_one_over_sigma_gives_the_t_interval():
    posterior = mi.exact(REFERENCE, Y)
    assert posterior.marginal("mu").interval(0.95) == close(stats.t(7, Y.mean(), stats.sem(Y)).interval(0.95))
    mode = [Y.mean(), np.sqrt(np.sum((Y - Y.mean()) ** 2) / 9)]
    assert mi.fit_map(REFERENCE, Y).params.to_numpy() == close(mode)
    assert posterior.mode.to_numpy() == close(mode)


def test_jeffreys_priors():
    assert mi.exact(JEFFREYS, [1, 2, 6]).mean["mu"] == close(9.5 / 3)
    coin = mi.Model("bernoulli", priors={"p": "LogDensity(-log(p * (1 - p)) / 2)"})
    assert mi.exact(coin, FLIPS).mean["p"] == close(7.5 / 11)
    assert mi.fit_map(coin, FLIPS).params["p"] == close(6.5 / 9)
    assert np.isfinite(list(mi.to_pymc(coin, FLIPS).initial_point().values())).all()


def test_a_kernel_that_is_nearly_conjugate_has_no_closed_form():
    with pytest.raises(mi.ModinfError, match="no closed-form"):
        mi.exact(mi.Model("poisson", priors={"mu": "LogDensity(-log(mu + 0.000001))"}), [1, 2, 6])


def test_a_general_key_stands_for_each_of_its_numbers():
    priors = {"Intercept": "Flat()", "coefficients": "LogDensity(-3 * abs(coefficients))"}
    fit = mi.fit_map(mi.Model("normal", "y ~ x", priors=priors, fixed={"sigma": 1}), LINE)
    assert fit.params["x"] == close((8 - 3) / 10)  # the lasso's soft threshold


@pytest.mark.slow
def test_kernels_may_read_each_other():
    priors = {"mu": "LogDensity(-mu ** 2 / sigma ** 2 / 2)", "sigma": "LogDensity(-log(sigma) + 0 * mu)"}
    assert mi.fit_map(mi.Model("normal", priors=priors), Y).params["mu"] == close(Y.sum() / 9)


def test_evidence_and_prior_predictions_are_refused():
    for call in (lambda: mi.evidence(mi.exact(JEFFREYS, [1, 2])), lambda: mi.prior_predictive(JEFFREYS)):
        with pytest.raises(mi.SpecError, match="LogDensity"):
            call()
    with pytest.raises(mi.SpecError, match="Dirichlet"):
        mi.Model("categorical", priors={"p": "LogDensity(-log(p))"})


@pytest.mark.parametrize(
    ("family", "priors", "y", "status"),
    [
        ("poisson", {"mu": "LogDensity(-log(mu))"}, [0, 0, 0], "unbounded"),
        ("poisson", {"mu": "LogDensity(-log(mu))"}, [0, 0, 1], "ok"),
        ("negative_binomial", {"alpha": "LogDensity(-log(alpha))"}, [0, 0, 1, 9, 4, 0, 17], "unbounded"),
        ("normal", REFERENCE.priors, [1.0, 2.0], "ok"),
        ("normal", REFERENCE.priors, [1.0], "unbounded"),
        ("normal", {"mu": "Flat()", "sigma": "LogDensity(0)"}, [1.0, 2.0], "unbounded"),
    ],
)
def test_an_improper_posterior_is_found(family, priors, y, status):
    with np.errstate(all="ignore"):
        assert place(make_problem(bind(mi.Model(family, priors=priors), y), POSTERIOR)).status == status


def test_an_improper_closed_form_is_refused():
    with pytest.raises(mi.FitError, match="improper"):
        mi.exact(mi.Model("poisson", priors={"mu": "LogDensity(-log(mu))"}), [0, 0, 0])


@pytest.mark.slow
def test_a_derivation_under_jeffreys_prior():
    for shape, passes in (("1 / 2", True), ("1", False)):
        report = mi.check_derivation(JEFFREYS, claims={"posterior": f"Gamma(sum(x) + {shape}, n)"}, trials=8, seed=1)
        assert report.passed == passes


@pytest.mark.slow
def test_nuts_agrees_with_the_closed_form():
    assert_within_mc_error(mi.sample(REFERENCE, Y, seed=1), mi.exact(REFERENCE, Y).mean.to_dict())


def placed(model, data):
    return place(make_problem(bind(model, data), POSTERIOR))


@pytest.mark.parametrize(
    ("family", "options", "status"),
    [
        ("normal", {"priors": {"mu": "Flat()", "sigma": "LogDensity(-log(sigma))"}}, "unbounded"),
        ("laplace", {"priors": {"mu": "Flat()"}, "fixed": {"b": 1}}, "unbounded"),
        ("normal", {"priors": {"mu": "Flat()"}, "fixed": {"sigma": 1}}, "ok"),
    ],
)
def test_a_flat_prior_on_the_location_of_a_truncated_family(family, options, status):
    assert placed(mi.Model(family, truncate={"lower": 0}, **options), Y).status == status


def test_improper_priors_on_the_spread_of_groups():
    rng, g = np.random.default_rng(2), np.repeat(np.arange(8), 5)
    rows = {"y": rng.normal(0, 2, 8)[g] + rng.normal(size=40), "g": g}
    assert placed(mi.Model("normal", "y ~ (1 | g)", priors={"sd": "LogDensity(-log(sd))"}), rows).status == "unbounded"
    flat = placed(mi.Model("normal", "y ~ (1 | g)", priors={"sd": "HalfFlat()"}), rows)
    assert (flat.status, "not tested" in str(flat.notes[0])) == ("ok", True)


def test_a_cauchy_posterior_has_no_mean():
    assert np.isnan(mi.exact(REFERENCE, [-2.1, -3.4]).mean["mu"])


@pytest.mark.parametrize(
    ("priors", "place", "is_proper"),
    [
        ({"mu": "LogDensity(-log(abs(mu)))"}, "mu = 0", False),
        ({"mu": "LogDensity(-log((2 * mu + 3) ** 2))"}, "mu = -1.5", False),
        ({"mu": "LogDensity(-log(abs(mu)) / 2)"}, "mu = 0", True),  # the integral of 1 / sqrt(x) converges at 0
        ({"sigma": "LogDensity(-sigma - log(abs(log(sigma / 7))))"}, "sigma = 7", False),
    ],
)
def test_a_pole_of_the_prior_inside_the_support(priors, place, is_proper):
    model = mi.Model("normal", priors=priors)
    with pytest.warns(mi.ModinfWarning, match=f"infinite at {place},"):
        assert mi.fit_map(model, Y).status == "unbounded"
    placement = placed(model, Y)
    assert (placement.status == "ok") == is_proper
    assert is_proper or f"infinite mass around {place}," in str(placement.notes[0])
    assert mi.fit_ml(model, Y).status == "ok"


@pytest.mark.parametrize(
    ("family", "priors"),
    [
        ("normal", {"mu": "LogDensity(-log(1e-30 + mu ** 2))"}),
        ("pareto", {"m": "LogDensity(-log(abs(m - 4)))"}),  # the data rule out any m above 1.9
    ],
)
def test_a_peak_or_an_impossible_point_is_no_pole(family, priors):
    bound = bind(mi.Model(family, priors=priors), Y)
    assert poles(bound, np.ones(2)) == []
