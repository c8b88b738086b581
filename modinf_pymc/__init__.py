"""Probabilistic model inference on PyMC: one short spec, every estimate, and a plain word when one is unsafe.

Names load on first use, so importing the package costs almost nothing, and PyMC is imported only by a fit.

Examples
--------
>>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
>>> round(float(mi.fit_ml(coin, [1, 1, 0, 1]).params["p"]), 6)
0.75
"""

import importlib
from typing import TYPE_CHECKING, Any

from modinf_pymc._version import __version__ as __version__
from modinf_pymc.errors import DataError, FitError, ModinfError, ModinfWarning, NotConjugateError, SpecError

if TYPE_CHECKING:
    from modinf_pymc._analysis.checks.check_fit import check_fit
    from modinf_pymc._analysis.checks.likelihood_ratio import likelihood_ratio
    from modinf_pymc._analysis.checks.residuals import residuals
    from modinf_pymc._analysis.effects.effects import effects
    from modinf_pymc._analysis.intervals.intervals import intervals
    from modinf_pymc._backend.to_pymc import to_pymc
    from modinf_pymc._batch.forecasts.predict_many import predict_many
    from modinf_pymc._batch.groups.fit_many import fit_many
    from modinf_pymc._batch.running.result import JobResult
    from modinf_pymc._batch.running.run import run_job
    from modinf_pymc._data.files import read_data
    from modinf_pymc._derivation.calibrate import calibrate
    from modinf_pymc._derivation.check import check_derivation
    from modinf_pymc._inference.methods.estimate import fit_map, fit_ml
    from modinf_pymc._inference.methods.exact import exact
    from modinf_pymc._inference.methods.sample import sample
    from modinf_pymc._inference.predict import predict, prior_predictive
    from modinf_pymc._inference.verify import verify
    from modinf_pymc._plot import plot
    from modinf_pymc._results.average import Average
    from modinf_pymc._results.estimate import Estimate
    from modinf_pymc._results.evidence import Evidence
    from modinf_pymc._results.exact import ExactPosterior
    from modinf_pymc._results.likelihood_ratio import LikelihoodRatio
    from modinf_pymc._results.posterior import Posterior
    from modinf_pymc._results.predictive import Predictive
    from modinf_pymc._results.report import Report
    from modinf_pymc._results.tuning import Tuning
    from modinf_pymc._selection.average import average
    from modinf_pymc._selection.compare import compare
    from modinf_pymc._selection.comparison import Comparison
    from modinf_pymc._selection.evidence import evidence
    from modinf_pymc._selection.search.result import Search
    from modinf_pymc._selection.search.run import search
    from modinf_pymc._selection.tune import tune_penalty
    from modinf_pymc._spec.model import CustomModel, Model
    from modinf_pymc._store import load, save

_HOMES = {
    "Average": "_results.average",
    "Comparison": "_selection.comparison",
    "CustomModel": "_spec.model",
    "Estimate": "_results.estimate",
    "Evidence": "_results.evidence",
    "ExactPosterior": "_results.exact",
    "JobResult": "_batch.running.result",
    "LikelihoodRatio": "_results.likelihood_ratio",
    "Model": "_spec.model",
    "Posterior": "_results.posterior",
    "Predictive": "_results.predictive",
    "Report": "_results.report",
    "Search": "_selection.search.result",
    "Tuning": "_results.tuning",
    "average": "_selection.average",
    "calibrate": "_derivation.calibrate",
    "check_derivation": "_derivation.check",
    "check_fit": "_analysis.checks.check_fit",
    "compare": "_selection.compare",
    "effects": "_analysis.effects.effects",
    "evidence": "_selection.evidence",
    "exact": "_inference.methods.exact",
    "fit_many": "_batch.groups.fit_many",
    "fit_map": "_inference.methods.estimate",
    "fit_ml": "_inference.methods.estimate",
    "intervals": "_analysis.intervals.intervals",
    "likelihood_ratio": "_analysis.checks.likelihood_ratio",
    "load": "_store",
    "plot": "_plot",
    "predict": "_inference.predict",
    "predict_many": "_batch.forecasts.predict_many",
    "prior_predictive": "_inference.predict",
    "read_data": "_data.files",
    "residuals": "_analysis.checks.residuals",
    "run_job": "_batch.running.run",
    "sample": "_inference.methods.sample",
    "save": "_store",
    "search": "_selection.search.run",
    "to_pymc": "_backend.to_pymc",
    "tune_penalty": "_selection.tune",
    "verify": "_inference.verify",
}

__all__ = [
    "Average",
    "Comparison",
    "CustomModel",
    "DataError",
    "Estimate",
    "Evidence",
    "ExactPosterior",
    "FitError",
    "JobResult",
    "LikelihoodRatio",
    "Model",
    "ModinfError",
    "ModinfWarning",
    "NotConjugateError",
    "Posterior",
    "Predictive",
    "Report",
    "Search",
    "SpecError",
    "Tuning",
    "average",
    "calibrate",
    "check_derivation",
    "check_fit",
    "compare",
    "effects",
    "evidence",
    "exact",
    "fit_many",
    "fit_map",
    "fit_ml",
    "intervals",
    "likelihood_ratio",
    "load",
    "plot",
    "predict",
    "predict_many",
    "prior_predictive",
    "read_data",
    "residuals",
    "run_job",
    "sample",
    "save",
    "search",
    "to_pymc",
    "tune_penalty",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
