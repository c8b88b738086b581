"""Centre and scale a posterior on its mode, so that NUTS starts on something near a standard normal."""

from dataclasses import dataclass

import numpy as np

from modinf_pymc._backend.problem import Problem
from modinf_pymc._inference.nuts.propriety import level_tails
from modinf_pymc._inference.optimise.boundary import diagnose_optimum
from modinf_pymc._inference.optimise.maximise import FAR, Optimum
from modinf_pymc._inference.optimise.poles import poles
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc._results.base import listed
from modinf_pymc.errors import FitError

RIVAL_MASS = 4.0  # the log of the most that a mode may weigh less than the best, and still get chains


@dataclass(frozen=True)
class Initialisation:
    """The leading coordinates are centre + scale @ z, and latent ones centre + z. `rivals` are other modes."""

    centre: np.ndarray
    scale: np.ndarray
    rivals: tuple[np.ndarray, ...] = ()
    status: str = "ok"  # otherwise the posterior is improper
    notes: tuple[str, ...] = ()

    def coordinates(self, z: np.ndarray) -> np.ndarray:
        """Give the coordinates of draws along the last axis."""
        m = len(self.scale)
        return self.centre + np.concatenate([z[..., :m] @ self.scale.T, z[..., m:]], axis=-1)


def log_mass(optimum: Optimum) -> float:
    """Give the Laplace approximation of the log of a mode's mass."""
    return optimum.value + (len(optimum.u) * np.log(2 * np.pi) - np.linalg.slogdet(optimum.information)[1]) / 2


def _improper_note(names: list[str]) -> str:
    return (
        f"The posterior is improper: the data and the priors do not pin {listed(names) or 'the parameters'} down, so "
        "the draws mean nothing. Give proper priors, and for a spread one that is 0 at 0, such as LogNormal."
    )


def _untested_notes(problem: Problem) -> tuple[str, ...]:
    """Say where a spread of latent variables has an improper prior, whose far tail we cannot test."""
    spreads = {name for group in problem.bound.layout.effects for name in group.sds}
    if not (names := [name for name in problem.bound.improper() if name in spreads]):
        return ()
    return (
        f"The prior on {listed(names)} is improper. With very few groups the posterior is then improper too, and "
        "that was not tested.",
    )


def _pole_notes(problem: Problem) -> tuple[str, ...]:
    """Say where a prior has infinite mass around one point."""
    if not problem.bound.improper():
        return ()
    found = poles(problem.bound, problem.constrain(problem.starts[0]))
    if not (places := [str(pole) for pole in found if pole.has_infinite_mass]):
        return ()
    return (
        f"The posterior is improper: the prior has infinite mass around {listed(places)}, which the data do not rule "
        "out. The draws miss that mass. Give a prior that is finite there, or Flat().",
    )


def _improper(problem: Problem, mode: Optimum) -> tuple[str, tuple[str, ...]]:
    """Judge from the mode whether the posterior has finite mass."""
    has_latent = problem.n_dense < problem.dim
    if notes := _pole_notes(problem):
        return "unbounded", notes
    if (has_latent or mode.status == "ok") and (level := level_tails(problem, mode.start if has_latent else mode.u)):
        return "unbounded", (_improper_note(level),)
    if has_latent:
        return "ok", _untested_notes(problem)
    collapsed = problem.collapsed(problem.constrain(mode.u)) and mode.status != "not_converged"
    flat = mode.status in ("boundary", "unidentified") and problem.bound.improper()
    if not (collapsed or flat or mode.status == "unbounded"):
        return "ok", ()
    point = diagnose_optimum(problem, mode)
    if point.status == "ok":  # a far row only made it look so
        return "ok", ()
    mask = np.isnan(np.diag(point.cov)) if flat else point.values != problem.constrain(mode.u)
    names = [name for name, own in zip(problem.bound.names, mask, strict=True) if own]
    return "unidentified" if "unidentified" in (mode.status, point.status) else "unbounded", (_improper_note(names),)


def judged_by_draws(
    problem: Problem, initialisation: Initialisation, values: np.ndarray
) -> tuple[str, tuple[str, ...]]:
    """Give the status and its notes. Draws that sit where a spread has collapsed show what a search can miss."""
    if initialisation.status == "ok" and (names := problem.collapsed(np.median(values, axis=(0, 1)))):
        return "unbounded", (_improper_note(names),)
    return initialisation.status, initialisation.notes


def place(problem: Problem) -> Initialisation:
    """Find the mode and the curvature there."""
    m, centre = problem.n_dense, problem.starts[0].copy()
    if not m:
        return Initialisation(centre, np.empty((0, 0)))
    (mode,) = refit([problem], rough=True)
    if not np.isfinite(mode.value):
        raise FitError(
            "The posterior density is not finite at any start. Check the fixed values, "
            "priors and link against the data."
        )
    status, notes = _improper(problem, mode)
    unit = problem.unit[:m]
    information = mode.information * unit * unit[:, None]
    lost = (np.abs(mode.u - mode.start) > FAR * unit) & (mode.status != "ok" or status != "ok")
    if lost.any():
        information = np.diag(np.where(lost, 1.0, np.minimum(np.abs(np.diag(information)), problem.bound.n_obs)))
    if mode.status != "ok":
        information = information + np.eye(m)
    centre[:m] = np.where(lost, mode.start, mode.u)
    size = np.sqrt(np.abs(np.diag(information)))
    strengths, directions = np.linalg.eigh(information / size / size[:, None])
    root = (directions / np.sqrt(np.maximum(np.abs(strengths), 1e-14))) @ directions.T
    scale = (unit / size)[:, None] * root
    # Chains also start at any rival mode of comparable mass, so that R-hat shows whether they mix between them.
    if mode.status != "ok" or m < problem.dim:
        return Initialisation(centre, scale, (), status, notes)
    rivals = tuple(item.u for item in mode.rivals if log_mass(item) > log_mass(mode) - RIVAL_MASS)
    return Initialisation(centre, scale, rivals, status, notes)
