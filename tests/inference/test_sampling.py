"""NUTS, its checks, and `verify`."""

import dataclasses
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from oracles import COIN, FAMILIES, FLIPS, assert_within_mc_error, close, free_model, simulate
from scipy import stats
from test_exact import PAIRS, Y

import modinf_pymc as mi
from modinf_pymc._backend.cache import OBJECTIVES, SAMPLERS, Cache
from modinf_pymc._inference.nuts import samplers

CONJUGATE = {name: pair[:2] for name, pair in PAIRS.items() if name != "log mean"} | {
    "categorical": (mi.Model("categorical", priors={"p": "Dirichlet([2, 1, 3])"}), list("abacca")),
    "both": (mi.Model("normal", priors={"variance": "InverseGamma(3, 2)", "mu": "Normal(1, 2 * sigma)"}), Y),
}


@pytest.fixture(scope="module")
def coin():
    with warnings.catch_warnings(action="error"):
        return mi.sample(COIN, FLIPS, seed=1)


def distorted(posterior, shift=0.0, widen=1.0):
    mean, sd = posterior.mean.to_numpy(), posterior.sd.to_numpy()
    return dataclasses.replace(posterior, _values=mean + shift * sd + widen * (posterior._values - mean))


@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_coin(sampler, capfd):
    posterior = mi.sample(COIN, FLIPS, sampler=sampler, seed=1)
    assert_within_mc_error(posterior, {"p": 0.6}, {"p": stats.beta(9, 6).std()})
    assert mi.verify(posterior).passed
    assert capfd.readouterr() == ("", "")


def test_seeds(coin):
    assert np.array_equal(mi.sample(COIN, FLIPS, cores=1, seed=1)._values, coin._values)
    chosen = mi.sample(COIN, FLIPS)
    assert not np.array_equal(chosen._values, coin._values)
    assert np.array_equal(mi.sample(COIN, FLIPS, seed=chosen.seed)._values, chosen._values)


def test_arviz_takes_idata_as_it_is(coin):
    theirs, ours = az.summary(coin.idata, round_to="none"), coin.summary()
    for column in ("mean", "sd", "mcse_mean", "ess_bulk", "r_hat"):
        assert ours.loc["p", column] == close(theirs.loc["p", column])
    draws = coin.idata["posterior"]["p"].values
    assert coin.idata["log_likelihood"]["y"].values == close(stats.bernoulli(draws[..., None]).logpmf(FLIPS))
    assert coin.idata["observed_data"]["y"].values.tolist() == FLIPS
    assert az.bfmi(coin.idata)["energy"].shape == (4,)


def test_results_are_frozen_and_own_their_data():
    y = np.array(FLIPS, dtype=float)
    posterior = mi.sample(COIN, y, seed=1)
    y[:] = 0
    means = posterior.mean
    means.iloc[0] = 9
    posterior.idata["posterior"]["p"].values[:] = 9
    assert mi.verify(posterior).passed
    assert posterior.mean["p"] < 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        posterior.status = "other"


def test_a_short_run_is_flagged_and_does_not_verify():
    with pytest.warns(mi.ModinfWarning, match="effective sample size"):
        posterior = mi.sample(COIN, FLIPS, draws=30, seed=1)
    assert (posterior.status, mi.verify(posterior).passed) == ("not_converged", False)
    assert "not_converged" in mi.predict(posterior).notes[0]


def test_one_divergence_sets_the_status_even_after_thinning(monkeypatch):
    real, runs = samplers.run_nutpie, []

    def diverging(problem, placement, run):
        z, statistics = real(problem, placement, run)
        statistics["diverging"][0, -1] = True
        runs.append((run.draws, run.target_accept))
        return z, statistics

    monkeypatch.setitem(samplers.SAMPLERS, "nutpie", diverging)
    with pytest.warns(mi.ModinfWarning, match="1 transition diverged"):
        assert mi.sample(COIN, FLIPS, seed=1).status == "not_converged"
    assert runs == [(1000, 0.8), (2000, 0.95), (5000, 0.99)]


def test_one_chain():
    assert_within_mc_error(mi.sample(COIN, FLIPS, chains=1, draws=2000, seed=1), {"p": 0.6})


def test_a_progress_bar_goes_to_standard_error(capfd):
    mi.sample(COIN, FLIPS, progress=True, seed=1)
    out, err = capfd.readouterr()
    assert (out, "Sampling" in err, "100%" in err) == ("", True, True)


@pytest.mark.parametrize(
    "option",
    [
        {"draws": 0},
        {"draws": 1e3},
        {"chains": 0},
        {"sampler": "stan"},
        {"seed": -1},
        {"seed": 0.5},
        {"target_accept": 1},
        {"missing": "skip"},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(mi.SpecError, match=next(iter(option))):
        mi.sample(COIN, FLIPS, **option)


def test_a_run_too_large_for_memory_is_refused():
    with pytest.raises(mi.SpecError, match="GB of memory"):
        mi.sample(COIN, FLIPS, draws=10**11)


FLAT = mi.Model("normal", priors={"mu": "Flat()", "sigma": "HalfFlat()"})


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-9), (0, 1e9), (1e9, 1)])
def test_nuts_at_any_scale(shift, scale):
    posterior = mi.sample(FLAT, shift + scale * np.arange(1.0, 6.0), seed=1)
    assert mi.verify(posterior).passed
    assert np.median(posterior._draws[:, 1]) / scale == close(np.sqrt(stats.invgamma(1.5, scale=5).median()), 0.06)


@pytest.mark.parametrize("y", [[5, 5, 5], [5]])
def test_an_improper_posterior_is_not_ok(y):
    with pytest.warns(mi.ModinfWarning, match="improper"):
        assert mi.sample(FLAT, y, draws=100, seed=1).status in ("unbounded", "unidentified")


def test_collinear_columns_under_flat_priors_are_improper():
    model = mi.Model("normal", "y ~ x + z", priors={"coefficients": "Flat()"})
    data = {"x": [1, 2, 3, 4], "z": [2, 4, 6, 8], "y": [1, 3, 2, 5]}
    assert mi.fit_map(model, data).status == "unidentified"
    assert mi.sample(model, data, draws=100, seed=1).status == "unidentified"


def test_new_data_and_hyperparameters_do_not_recompile(coin):
    mi.fit_map(COIN, FLIPS)
    builds = OBJECTIVES.builds, SAMPLERS.builds
    other = mi.Model("bernoulli", priors={"p": "Beta(7, 0.5)"})
    assert_within_mc_error(mi.sample(other, [0] * 500, seed=1), {"p": 7 / 507.5})
    assert mi.fit_map(other, [0, 1, 0]).params["p"] == close(7 / 8.5)
    assert (OBJECTIVES.builds, SAMPLERS.builds) == builds


def test_the_cache_drops_the_least_recently_used():
    cache = Cache(2)
    for key in "abac":
        cache.get(key, object)
    assert (len(cache), cache.builds) == (2, 3)
    assert (cache.get("a", lambda: "new") == "new", cache.get("b", lambda: "new")) == (False, "new")


@pytest.mark.parametrize("pair", CONJUGATE)
def test_verify_passes_right_draws_and_fails_wrong_ones(pair):
    posterior = mi.sample(*CONJUGATE[pair], seed=1)
    assert mi.verify(posterior).passed
    for wrong in (distorted(posterior, shift=0.25), distorted(posterior, widen=1.25)):
        assert "fail" in mi.verify(wrong).table["verdict"].tolist()


def test_verify_allows_for_draws_that_round_to_1():
    posterior = mi.sample(mi.Model("bernoulli", priors={"p": "Beta(0.1, 0.1)"}), [1] * 5, seed=1)
    assert (posterior._values == 1).any()
    assert mi.verify(posterior).passed


def test_verify_against_a_closed_form_of_ones_choice(coin):
    report = mi.verify(coin, against=mi.exact(mi.Model("bernoulli", priors={"p": "Beta(1, 1)"}), FLIPS))
    assert report.table.loc["p mean", ["verdict", "reference"]].tolist() == ["fail", close(8 / 12)]
    with pytest.raises(AssertionError, match="FAILED"):
        report.raise_if_failed()


@pytest.mark.parametrize(
    "family",
    sorted(
        set(FAMILIES) - {"bernoulli", "binomial", "geometric", "categorical", "poisson", "exponential", "student_t"}
    ),
)
def test_verify_by_quadrature(family):
    posterior = mi.sample(free_model(family), simulate(family, 40), seed=1)
    report = mi.verify(posterior)
    assert report.passed, report
    assert "quadrature" in str(report)
    assert "fail" in mi.verify(distorted(posterior, shift=0.25)).table["verdict"].tolist()


def test_verify_is_undecided_beyond_two_parameters():
    posterior = mi.sample(mi.Model("student_t"), simulate("student_t", 40), seed=1)
    report = mi.verify(posterior)
    assert (posterior.status, report.passed, report.table["verdict"].tolist()) == ("ok", False, ["undecided"])


def test_posteriordb_regression(reference):
    data, expected = reference("pdb_kidscore_momiq")
    model = mi.Model(
        "normal", "kid_score ~ mom_iq", priors={"Intercept": "Flat()", "mom_iq": "Flat()", "sigma": "HalfCauchy(2.5)"}
    )
    truth = dict(zip(["Intercept", "mom_iq", "sigma"], expected["parameters"].values(), strict=True))
    assert_within_mc_error(
        mi.sample(model, data, seed=1), *({name: own[key] for name, own in truth.items()} for key in ("mean", "sd"))
    )


@pytest.mark.slow
def test_the_error_rates_of_verify():
    rates = {}
    for pair, (model, y) in CONJUGATE.items():
        posteriors = [mi.sample(model, y, seed=seed) for seed in range(200)]
        changes = {"right": {}, "shifted": {"shift": 0.25}, "widened": {"widen": 1.25}}
        verdicts = {
            name: [set(mi.verify(distorted(p, **change)).table["verdict"]) for p in posteriors]
            for name, change in changes.items()
        }
        rates[pair] = {
            name: np.mean([own == {"pass"} if name == "right" else "fail" in own for own in found])
            for name, found in verdicts.items()
        }
    table = pd.DataFrame(rates).T
    print(table)
    assert table["right"].min() >= 0.99
    assert table[["shifted", "widened"]].min(axis=None) >= 0.95
