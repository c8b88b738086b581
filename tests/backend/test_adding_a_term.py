"""A term is one file. This one is not linear in its parameters, but has a linear equivalent to be checked against."""

import sys

import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi
from modinf_pymc import _terms

WAVE = '''
"""A cycle, amplitude * cos(t - origin - phase), whose origin is the first training time."""

from dataclasses import dataclass, replace

import numpy as np

from modinf_pymc._terms import Term, TermParameter


@dataclass(frozen=True, eq=False)
class Wave(Term):
    call = "wave"
    parameters = {"amplitude": TermParameter("positive", 1.0), "phase": TermParameter("real", 0.5)}

    origin: float = 0.0

    def learn(self, source, record):
        learnt = super().learn(source, record and record["time"])
        return replace(learnt, origin=record["origin"] if record else float(learnt.matrix.encode(source.table).min()))

    def record(self):
        return {"time": super().record(), "origin": self.origin}

    def encode(self, table, columns):
        return [columns[0][:, 0] - self.origin]

    @staticmethod
    def contribution(arrays, vectors, xp):
        amplitude, phase = vectors
        return amplitude * np.cos(arrays[0] - phase)


TERM = Wave
'''
LINEAR = "cos(t - 3) + sin(t - 3)"
NEW = pd.DataFrame({"x": [0.5, -1.0], "t": [7.0, 30.0], "g": [1, 2]})


def close(expected, rel=1e-6):
    return pytest.approx(expected, rel=rel)


@pytest.fixture(scope="module", autouse=True)
def wave(tmp_path_factory):
    folder = tmp_path_factory.mktemp("terms")
    (folder / "wave.py").write_text(WAVE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_terms, "__path__", [*_terms.__path__, str(folder)])
        _terms.all_terms.cache_clear()
        yield
    _terms.all_terms.cache_clear()
    del sys.modules["modinf_pymc._terms.wave"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=120), "t": np.linspace(3, 25, 120), "g": np.arange(120) % 10})
    eta = 1 + 0.3 * frame.x + 0.7 * np.cos(frame.t - 3 - 0.9) + 0.4 * rng.normal(size=10)[frame.g]
    return frame.assign(k=rng.poisson(np.exp(eta)), y=eta + 0.5 * rng.normal(size=120))


def both_fits(data, family, start):
    return [mi.fit_ml(mi.Model(family, f"{start} + {cycle}"), data) for cycle in ("wave(t)", LINEAR)]


@pytest.mark.parametrize(
    ("family", "start"), [("poisson", "k ~ x"), ("normal", "y ~ x + offset(x)"), ("poisson", "k ~ x + (1 | g)")]
)
def test_estimates_and_predictions_equal_those_of_the_linear_form(data, family, start):
    fit, linear = both_fits(data, family, start)
    a, b = linear.params[["cos(t - 3)", "sin(t - 3)"]]
    assert fit.status == "ok"
    assert fit.params[["amplitude", "phase"]].tolist() == close([np.hypot(a, b), np.arctan2(b, a)])
    assert (fit.loglik, fit.stderr["x"]) == close((linear.loglik, linear.stderr["x"]), 1e-5)
    assert mi.predict(fit, NEW).mean() == close(mi.predict(linear, NEW).mean())


def test_intervals_and_effects_equal_those_of_the_linear_form(data):
    fit, linear = both_fits(data, "poisson", "k ~ x")
    columns = ["estimate", "stderr", "lower", "upper"]
    for method in ("wald", "profile"):
        found, expected = (mi.intervals(own, "mean()", at=NEW, method=method)[columns] for own in (fit, linear))
        assert found.to_numpy() == close(expected.to_numpy(), 1e-4)
    slopes = linear.params[["cos(t - 3)", "sin(t - 3)"]] / fit.params["amplitude"]
    variance = slopes @ linear.cov.loc[slopes.index, slopes.index] @ slopes
    assert mi.intervals(fit).loc["amplitude", "stderr"] == close(np.sqrt(variance), 1e-5)
    assert mi.effects(fit)["estimate"].to_dict() == close(mi.effects(linear)["estimate"].to_dict(), 1e-5)


def test_a_comparison_counts_its_parameters(data):
    models = {"wave": mi.Model("normal", "y ~ x + wave(t)"), "linear": mi.Model("normal", f"y ~ x + {LINEAR}")}
    table = mi.compare(models, data, criteria=["aic", "bic"]).table
    assert table.loc["wave", ["aic", "bic"]].tolist() == close(table.loc["linear", ["aic", "bic"]].tolist())


def test_its_parameters_take_priors_and_fixed_values(data):
    fixed = mi.fit_ml(mi.Model("poisson", "k ~ wave(t)", fixed={"phase": 0}), data)
    assert fixed.params["amplitude"] == close(mi.fit_ml(mi.Model("poisson", "k ~ cos(t - 3)"), data).params.iloc[1])
    model = mi.Model("poisson", "k ~ wave(t)", priors={"phase": "Normal(0.25, 0.00001)"})
    assert mi.fit_map(model, data).params["phase"] == close(0.25, 1e-5)
    assert "wave(t)" in str(model)


def test_no_closed_form_or_mixture_leaves_it_out(data):
    priors = {"Intercept": "Normal(0, 5)"}
    with pytest.raises(mi.ModinfError, match="no closed-form posterior"):
        mi.exact(mi.Model("normal", "y ~ wave(t)", priors=priors, fixed={"sigma": 1}), data)
    with pytest.raises(mi.SpecError, match=r"A mixture cannot have wave\(t\)"):
        mi.Model("normal", "y ~ wave(t)", components=2)


def test_a_saved_fit_keeps_what_it_learnt(data, tmp_path):
    fit = mi.fit_ml(mi.Model("poisson", "k ~ x + wave(t)"), data)
    mi.save(fit, tmp_path / "fit.json")
    assert '"origin"' in (tmp_path / "fit.json").read_text()
    assert mi.predict(mi.load(tmp_path / "fit.json"), NEW).mean() == close(mi.predict(fit, NEW).mean(), 1e-12)
