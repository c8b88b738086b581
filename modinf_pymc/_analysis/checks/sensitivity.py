"""Which priors drive a posterior, by ArviZ's power scaling (Kallioinen, Paananen, Bürkner and Vehtari, 2024)."""

from dataclasses import dataclass

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._diagnostics import Diagnostic, diagnostic

THRESHOLD = 0.05  # that paper's, for the slope of the cumulative Jensen-Shannon distance
MAX_PARAMETERS = 40


@dataclass(frozen=True)
class Sensitivity:
    """How far the posterior moves when one `prior` is made a little stronger or weaker, at the most."""

    prior: str
    size: float
    detail: Diagnostic | None


def _power_scaled(names: list[str], values: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    import xarray as xr
    from arviz_stats import psense

    dims = ("chain", "draw")
    spread = values.std(axis=0)
    standardised = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    groups = {
        "posterior": xr.Dataset({"values": ((*dims, "name"), standardised[None])}, coords={"name": names}),
        "log_prior": xr.Dataset({"density": (dims, log_density[None])}),
    }
    return np.nan_to_num(psense(xr.DataTree.from_dict(groups), group="prior")["values"].to_numpy())


def watched_names(bound: BoundModel) -> list[str]:
    """List the parameters, without the latent effects."""
    latent = set(bound.layout.latent_names)
    return [name for name in bound.names if name not in latent]


def prior_sensitivities(bound: BoundModel, draws: np.ndarray) -> list[Sensitivity]:
    """Scale each prior that is not flat. The group effects' own distribution is not scaled."""
    names = watched_names(bound)[:MAX_PARAMETERS]
    densities = {name: own for name, own in bound.builder.log_priors(draws).items() if np.ptp(own) > 1e-9}
    values, found, by_data = draws[:, list(bound.layout.positions(names))], [], None
    for prior, density in list(densities.items())[:MAX_PARAMETERS]:
        by_prior, detail = _power_scaled(names, values, density), None
        if (moved := by_prior > THRESHOLD).any():
            by_data = _power_scaled(names, values, bound.log_likelihood(draws)) if by_data is None else by_data
            conflict = (by_data[moved] > THRESHOLD).any()
            cause = "It may be in conflict with the data" if conflict else "The data says little beside it"
            detail = diagnostic("sensitive_prior", prior=prior, parameters=list(np.array(names)[moved]), cause=cause)
        found.append(Sensitivity(prior, float(by_prior.max()), detail))
    return found
