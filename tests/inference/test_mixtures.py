"""Mixtures."""

import numpy as np
import pytest
from oracles import FAMILIES, assert_within_mc_error, close, free_model, log_density, maximise
from scipy import stats

import modinf_pymc as mi

TWO = mi.Model("normal", components=2)
RNG = np.random.default_rng(0)
CLUSTERS = np.r_[RNG.normal(4, 1, 120), RNG.normal(-4, 0.5, 80)]


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0, 1e-9), (0, -1e9), (1e9, 1)])
def test_two_clusters_in_order_at_any_scale(shift, scale):
    y = shift + scale * CLUSTERS
    low, high = sorted([y[:120] - shift, y[120:] - shift], key=np.mean)
    fit = mi.fit_ml(TWO, y)
    found = fit.params - shift * fit.params.index.str.startswith("mu")
    assert (fit.status, fit.n_params) == ("ok", 5)
    assert found.tolist() == close(
        [low.mean(), high.mean(), low.std(), high.std(), len(low) / 200, len(high) / 200], 1e-6
    )


SECOND = {
    "binomial": {"p": 0.85},
    "poisson": {"mu": 15.0},
    "geometric": {"p": 0.02},
    "negative_binomial": {"mu": 90.0, "alpha": 9.0},
    "student_t": {"mu": 30.0},
    "laplace": {"mu": 20.0},
    "lognormal": {"mu": 4.0},
    "exponential": {"lam": 0.01},
    "gamma": {"alpha": 30.0},
    "weibull": {"alpha": 6.0, "beta": 15.0},
    "beta": {"alpha": 80.0},
}


@pytest.mark.parametrize("family", SECOND)
def test_every_family_mixes(family):
    truth, make, _ = FAMILIES[family]
    rng = np.random.default_rng(1)
    first, second = make(**truth), make(**truth | SECOND[family])
    y = np.r_[first.rvs(301, random_state=rng), second.rvs(201, random_state=rng)]
    fit = mi.fit_ml(free_model(family, components=2), y)
    parts = [make(**{name: fit.params.get(f"{name}[{j}]", 12) for name in truth}) for j in (0, 1)]

    def loglik(a, b, share):
        return np.logaddexp(np.log(share) + log_density(a, y), np.log1p(-share) + log_density(b, y))

    assert (fit.status, fit.loglik) == ("ok", close(loglik(*parts, fit.params["w[0]"]).sum(), 1e-9))
    assert fit.loglik > loglik(first, second, 0.6).sum()
    assert parts[0].mean() < parts[1].mean()
    assert mi.predict(fit).logprob(y) == close(loglik(*parts, fit.params["w[0]"]))


def test_three_uneven_clusters():
    rng = np.random.default_rng(2)
    y = np.r_[rng.normal(0, 1, 300), rng.normal(8, 0.5, 12), rng.normal(40, 3, 30)]
    assert mi.fit_ml(mi.Model("normal", components=3), y).params[:3].tolist() == close(
        [y[:300].mean(), y[300:312].mean(), y[312:].mean()]
    )


@pytest.mark.parametrize(
    "y",
    [
        np.r_[RNG.normal(size=50), [6.0] * 10],
        np.r_[RNG.normal(size=50), 100],
        np.r_[RNG.normal(size=80), [0.0] * 30],
        [1.0, 1, 2, 2],
    ],
)
def test_a_collapsed_component_is_reported(y):
    with pytest.warns(mi.ModinfWarning, match="collapsed"):
        assert mi.fit_ml(TWO, y).status == "unbounded"


def test_a_component_too_many_is_not_ok():
    y = [2, 3, 3, 3, 4, 3, 2, 4]
    fit = mi.fit_ml(mi.Model("poisson", components=2), y)
    assert fit.status in ("boundary", "unidentified")
    assert fit.loglik == close(stats.poisson(3).logpmf(y).sum(), 1e-8)


def test_fixed_values_keep_their_component():
    fit = mi.fit_ml(mi.Model("normal", components=2, fixed={"w": [0.7, 0.3], "sigma[0]": 2}), CLUSTERS)
    best = maximise(
        lambda p: np.log(0.7 * stats.norm(p[0], 2).pdf(CLUSTERS) + 0.3 * stats.norm(p[1], p[2]).pdf(CLUSTERS)).sum(),
        [-4, 4, 1],
    )
    assert fit.params.to_dict() == close(dict(zip(["mu[0]", "mu[1]", "sigma[1]"], best, strict=True)))


def test_a_mixture_of_crossing_lines():
    rng = np.random.default_rng(3)
    x = rng.uniform(-2, 2, 300)
    y = np.where(np.arange(300) < 150, 0.5 + 3 * x, -0.5 - 3 * x) + rng.normal(0, 0.3, 300)
    fit = mi.fit_ml(mi.Model("normal", "y ~ x", components=2), {"x": x, "y": y})
    assert fit.status == "ok"
    assert (np.abs(fit.params[:4] - [-0.5, 0.5, -3, 3]) < 4.5 * fit.stderr[:4]).all()


def test_faithful(reference):
    data, expected = reference("faithful_mixture")
    fit, expected = mi.fit_ml(mi.Model("normal", "waiting", components=2), data), expected["unequal_sd"]
    order = ["w[0]", "mu[0]", "mu[1]", "sigma[0]", "sigma[1]"]
    assert fit.params[order].tolist() == close(list(expected["estimate"].values()))
    assert fit.stderr[order].tolist() == close(list(expected["se"].values()), 1e-4)
    assert fit.bic == close(expected["bic"], 1e-10)


def test_posteriordb_mixture_and_its_evidence(reference):
    data, expected = reference("pdb_low_dim_gauss_mix")
    model = mi.Model(
        "normal", "y", components=2, priors={"mu": "Normal(0, 2)", "sigma": "HalfNormal(2)", "w": "Dirichlet([5, 5])"}
    )
    posterior = mi.sample(model, data, seed=1)
    truth = dict(zip(["mu[0]", "mu[1]", "sigma[0]", "sigma[1]", "w[0]"], expected["parameters"].values(), strict=True))
    assert_within_mc_error(posterior, *({name: own[key] for name, own in truth.items()} for key in ("mean", "sd")))
    assert posterior.idata["posterior"]["mu"].dims == ("chain", "draw", "component")
    for method in ("bridge", "laplace"):
        assert mi.evidence(posterior, method=method, seed=1).log_evidence == close(expected["log_evidence"], 0, 0.05)


@pytest.mark.parametrize("centres", [(0, 0), (-1, 1)])
def test_evidence_and_order_of_overlapping_components_match_a_grid(centres):
    y = np.r_[np.random.default_rng(4).normal(-1.5, 1, 20), np.random.default_rng(5).normal(1.5, 1, 20)]
    priors = {f"mu[{j}]": f"Normal({centre}, 2)" for j, centre in enumerate(centres)}
    posterior = mi.sample(
        mi.Model("normal", components=2, priors=priors, fixed={"sigma": 1, "w": [0.5, 0.5]}), y, seed=1
    )
    a, b = np.meshgrid(*[np.linspace(-5, 5, 401)] * 2, indexing="ij")
    prior = (
        stats.norm(centres[0], 2).pdf(a)
        * stats.norm(centres[1], 2).pdf(b)
        * (a < b)
        / stats.norm.cdf((centres[1] - centres[0]) / np.sqrt(8))
    )
    joint = prior * np.prod([(stats.norm.pdf(value - a) + stats.norm.pdf(value - b)) / 2 for value in y], axis=0)
    assert_within_mc_error(
        posterior, {"mu[0]": (joint * a).sum() / joint.sum(), "mu[1]": (joint * b).sum() / joint.sum()}
    )
    found = mi.evidence(posterior, seed=1)
    assert found.log_evidence == close(np.log(joint.sum() * 0.025**2), 0, 4.5 * found.se)
