"""A method of inference is one file: this toy one reaches predictions, intervals, comparisons and groups."""

import sys

import numpy as np
import pytest
from oracles import close
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._backend.bind import bind
from modinf_pymc._inference import methods

TOY = '''
"""The posterior of one positive parameter, by evenly spaced quantiles on a grid."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from modinf_pymc._inference.methods import Method
from modinf_pymc._results.fit import DrawnFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GridPosterior(DrawnFit):
    _values: np.ndarray

    @property
    def _draws(self):
        return self._values

    def summary(self):
        return pd.DataFrame(self._limits()._asdict(), self._index())

    def _headline(self):
        return [f"Grid posterior ({self._subject()})"]


def on_grid(bound, options, seed):
    grid = np.linspace(0.001, 15, 5000)[:, None]
    log_density = bound.log_likelihood(grid) + sum(bound.builder.log_priors(grid).values())
    mass = np.exp(log_density - log_density.max())
    cdf = (np.cumsum(mass) - mass / 2) / mass.sum()
    values = np.interp((np.arange(options.draws) + 0.5) / options.draws, cdf, grid[:, 0])
    return GridPosterior(_bound=bound, _values=values[:, None], _diagnostics=bound.notes)


METHODS = [Method("grid", on_grid)]
'''
MODEL, Y = mi.Model("poisson", "y", priors={"mu": "Gamma(2, 1)"}), np.array([3, 5, 4, 2, 6])
POSTERIOR = stats.gamma(2 + Y.sum(), scale=1 / 6)


@pytest.fixture
def grid(tmp_path, monkeypatch):
    (tmp_path / "grid.py").write_text(TOY)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    methods.all_methods.cache_clear()
    yield methods.all_methods()["grid"]
    methods.all_methods.cache_clear()
    del sys.modules[f"{methods.__name__}.grid"]


def test_it_reaches_predict_and_intervals(grid):
    fit = grid.fit(bind(MODEL, {"y": Y}), methods.Sampling(draws=4000), 0)
    assert mi.predict(fit).prob([2, 7]) == close(stats.nbinom.pmf([2, 7], 22, 6 / 7), 1e-3)
    assert mi.intervals(fit).loc["mu", ["lower", "upper"]].tolist() == close(POSTERIOR.interval(0.95), 1e-3)
    assert (fit.status, mi.check_fit(fit, replicates=100, seed=1).passed) == ("ok", True)


def test_it_reaches_compare_and_fit_many(grid):
    result = mi.compare({"m": MODEL}, {"y": Y}, criteria=["exact_loo"], refit="grid")
    assert result.table.loc["m", "elpd_exact_loo"] == close(stats.nbinom.logpmf(Y, 22 - Y, 5 / 6).sum(), 1e-3)
    assert mi.fit_many(MODEL, {"y": Y, "g": "a"}, by="g", method="grid")["estimate"].item() == close(22 / 6, 1e-3)
