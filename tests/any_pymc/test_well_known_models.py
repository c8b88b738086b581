"""Each model against a value from outside: a worked case, R, or a likelihood that is written here in SciPy."""

import numpy as np
import pytest
import zoo
from scipy import optimize, special, stats

import modinf_pymc as mi

approx = pytest.approx


def maximum(loglik, start):
    found = optimize.minimize(lambda x: -loglik(x), start, method="BFGS", options={"gtol": 1e-6})
    return found.x, -found.fun


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools_are_pooled_completely(centred):
    fit = mi.fit_ml(zoo.eight_schools(centred))
    assert (fit.status, fit.integration, fit.n_params) == ("boundary", "exact", 2)
    assert fit.params.to_dict() == {"mu": approx(7.6856167, abs=1e-6), "tau": 0}
    assert fit.loglik == approx(-29.6742437, abs=1e-7)
    assert fit.aic == approx(2 * 29.6742437 + 4, abs=1e-6)
    assert fit.latent.loc["theta[Choate]", "mode"] == approx(7.6856167, abs=1e-5)


@pytest.mark.parametrize("centred", [True, False])
def test_sleepstudy_is_as_in_lme4(centred):
    fit = mi.fit_ml(zoo.sleepstudy(centred))
    assert (fit.status, fit.n_params) == ("ok", 4)
    assert fit.loglik == approx(-897.0393215, abs=1e-6)
    assert fit.params.tolist() == approx([251.40510, 36.01208, 10.46729, 30.89543], abs=1e-4)


def test_the_nile_has_a_local_level():
    fit = mi.fit_ml(zoo.local_level())
    assert fit.params.tolist() == approx([38.26107, 122.90407], abs=1e-4)
    assert fit.loglik == approx(-639.711707, abs=1e-6)
    assert fit.latent["mode"].iloc[[0, -1]].tolist() == approx([1109.881, 798.512], abs=1e-3)
    sd, sigma = fit.params
    prior = 500**2 + sd**2 * np.minimum.outer(np.arange(100), np.arange(100))
    given = np.linalg.inv(np.linalg.inv(prior) + np.eye(100) / sigma**2)
    assert fit.latent["sd"].to_numpy() == approx(np.sqrt(given.diagonal()), rel=1e-6)


def test_occupancy():
    fit = mi.fit_ml(zoo.occupancy())
    assert fit.params.tolist() == approx([0.602659, 0.456311], abs=1e-6)
    assert fit.loglik == approx(-27.939292, abs=1e-6)
    occupied = fit.latent.query("value == 1")["probability"]
    assert occupied[["z[0]", "z[19]"]].tolist() == approx([0.117020, 1], abs=1e-6)


def test_a_change_point_is_summed_out_of_the_likelihood():
    y = zoo.disasters()
    is_late = np.arange(112) >= np.arange(1, 112)[:, None]

    def loglik(x):
        return special.logsumexp(stats.poisson.logpmf(y, np.exp(x)[is_late * 1]).sum(axis=1)) - np.log(111)

    fit, (x, value) = mi.fit_ml(zoo.change_point()), maximum(loglik, [1.0, 0.0])
    assert (fit.loglik, fit.n_params) == (approx(value, abs=1e-7), 2)
    assert fit.params.tolist() == approx(np.exp(x), rel=1e-5)


def test_a_change_point_has_its_posterior_and_its_evidence():
    posterior = mi.sample(zoo.change_point(), seed=1)
    assert posterior.status == "ok"
    assert posterior.latent.set_index("value")["probability"][1892] == approx(0.245020, abs=0.004)
    assert posterior.mean["early"] == approx(3.064235, abs=0.02)
    assert mi.evidence(posterior, seed=1).log_evidence == approx(-177.507587, abs=0.02)


def test_gamma_rates_give_the_negative_binomial():
    fit = mi.fit_ml(zoo.pumps())
    assert (fit.integration, fit.loglik) == ("quadrature", approx(-32.257836, abs=1e-6))
    assert fit.params.tolist() == approx([0.822965, 1.261653], abs=1e-5)


def test_radon_equals_its_formula():
    fit = mi.fit_ml(zoo.radon())
    formula = mi.fit_ml(mi.Model("normal", "y ~ floor + (floor | county)"), zoo.radon_data())
    assert (fit.loglik, fit.n_params) == (approx(formula.loglik, abs=1e-7), 6)
    assert fit.params["chol_corr[0, 1]"] == approx(formula.params.iloc[-1], abs=1e-5)


def test_a_gaussian_process_has_its_marginal_likelihood():
    x, y = zoo.curve()

    def loglik(logs):
        eta, length, sigma = np.exp(logs)
        kernel = eta**2 * np.exp(-(np.subtract.outer(x, x) ** 2) / 2 / length**2)
        return stats.multivariate_normal.logpdf(y, cov=kernel + (sigma**2 + 1e-6) * np.eye(30))

    best = max(maximum(loglik, [0.0, start, -1.0])[1] for start in (-1.0, 0.0, 1.0))
    assert mi.fit_ml(zoo.gaussian_process()).loglik == approx(best, abs=1e-6)


def test_stochastic_volatility_is_near_the_filter_on_a_grid():
    y, grid = zoo.returns(), np.linspace(-5, 5, 201)

    def loglik(phi, sd, scale):
        moves = stats.norm.pdf(grid, phi * grid[:, None], sd) * 0.05
        state, total = stats.norm.pdf(grid, 0, sd / np.sqrt(1 - phi**2)) * 0.05, 0.0
        for density in stats.norm.pdf(y[:, None], 0, scale * np.exp(grid / 2)):
            total += np.log(state @ density)
            state = state * density / (state @ density) @ moves
        return total

    fit = mi.fit_ml(zoo.stochastic_volatility())
    exact, value = maximum(lambda x: loglik(*(fit.params + fit.stderr * x / 10)), np.zeros(3))
    assert (fit.status, fit.integration) == ("ok", "laplace")
    assert fit.loglik == approx(value, abs=0.3)
    assert np.abs(exact / 10).max() < 0.25


def test_a_hidden_markov_model_follows_the_forward_algorithm():
    y = zoo.earthquakes()

    def filtered(moves, rates):
        states, total, ahead = [], 0.0, np.full(2, 0.5)
        for density in stats.poisson.pmf(y[:, None], rates):
            total += np.log(ahead @ density)
            states.append(ahead * density / (ahead @ density))
            ahead = states[-1] @ moves
        return total, states

    def loglik(x):
        return filtered(special.softmax([[0, x[0]], [x[1], 0]], axis=1), np.exp(x[2:]))[0]

    fit = mi.fit_ml(zoo.hidden_markov())
    assert (fit.loglik, fit.n_params) == (approx(maximum(loglik, [-2.0, -2, 2.5, 3.3])[1], abs=1e-6), 4)
    moves, rates = fit.params.to_numpy()[:4].reshape(2, 2), fit.params.to_numpy()[4:]
    smoothed = filtered(moves, rates)[1]
    for t in reversed(range(len(y) - 1)):
        smoothed[t] = smoothed[t] * (moves @ (smoothed[t + 1] / (smoothed[t] @ moves)))
    assert fit.latent["probability"].to_numpy() == approx(np.ravel(smoothed), abs=1e-9)


def test_item_response_follows_gaussian_quadrature():
    y, (nodes, weights) = zoo.answers(), special.roots_hermitenorm(81)

    def loglik(x):
        logits = x[:5] * (nodes[:, None] - x[5:])
        terms = y @ special.log_expit(logits).T + (1 - y) @ special.log_expit(-logits).T
        return special.logsumexp(terms, axis=1, b=weights / weights.sum()).sum()

    fit, (x, value) = mi.fit_ml(zoo.item_response()), maximum(loglik, np.r_[np.ones(5), np.zeros(5)])
    assert (fit.loglik, fit.n_params) == (approx(value, abs=1e-5), 10)
    assert fit.params.tolist() == approx(x, abs=1e-3)


def test_labels_for_each_row_give_the_mixture():
    fit = mi.fit_ml(zoo.mixture())
    assert (fit.loglik, fit.n_params) == (approx(-1034.0017, abs=1e-4), 5)  # R's mixtools
    w, mu, sigma = fit.params.to_numpy().reshape(3, 2)
    assert mi.predict(fit).prob(70)[0] == approx(w @ stats.norm.pdf(70, mu, sigma), rel=1e-9)


def test_censored_survival_is_as_in_r():
    with pytest.raises(mi.SpecError, match=r"likelihood=\['survivors'\]"):
        mi.fit_ml(zoo.censored_survival())
    fit = mi.fit_ml(mi.CustomModel(zoo.censored_survival(), likelihood="survivors"))
    assert (fit.loglik, fit.n_obs) == (approx(-1153.851188, abs=1e-5), 228)  # survival::survreg
    assert fit.params["shape"] == approx(1.316840, abs=1e-5)


def test_an_n_mixture_needs_an_upper_limit():
    with pytest.raises(mi.SpecError, match="'N'.*pm.Truncated"):
        mi.fit_ml(zoo.n_mixture())
    y, sizes = zoo.repeated_counts(), np.arange(41)

    def loglik(x):
        terms = stats.binom.logpmf(y[..., None], sizes, special.expit(x[1])).sum(axis=1)
        return special.logsumexp(terms + stats.poisson.logpmf(sizes, np.exp(x[0])), axis=1).sum()

    assert mi.fit_ml(zoo.n_mixture(40)).loglik == approx(maximum(loglik, [2.0, 0.0])[1], abs=1e-6)


def test_spike_and_slab_has_too_many_states():
    with pytest.raises(mi.SpecError, match=r"\['included'\].*too many states"):
        mi.sample(zoo.spike_and_slab())
