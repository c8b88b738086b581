"""Centre and scale a posterior on its mode, so that NUTS starts on something near a standard normal."""

from dataclasses import dataclass

import numpy as np

from modinf_pymc._backend.problem import Problem
from modinf_pymc._diagnostics import Diagnostics, diagnostic, gravest, listed
from modinf_pymc._inference.nuts.propriety import level_tails
from modinf_pymc._inference.optimise.boundary import diagnose_optimum
from modinf_pymc._inference.optimise.maximise import FAR, Optimum, maximise
from modinf_pymc._inference.optimise.poles import poles
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc.errors import FitError

SCATTERED = 3  # pairs of starts
RIVAL_MASS = 4.0  # the log of the most that a mode may weigh less than the best, and still get chains


@dataclass(frozen=True)
class Initialisation:
    """The leading coordinates are centre + scale @ z, and latent ones centre + z. `rivals` are other modes."""

    centre: np.ndarray
    scale: np.ndarray
    rivals: tuple[np.ndarray, ...] = ()
    notes: Diagnostics = ()  # on whether the posterior is proper

    @property
    def status(self) -> str:
        """Anything but ``ok`` means that the posterior is improper."""
        return gravest(own.status for own in self.notes)

    def coordinates(self, z: np.ndarray) -> np.ndarray:
        """Give the coordinates of draws along the last axis."""
        m = len(self.scale)
        return self.centre + np.concatenate([z[..., :m] @ self.scale.T, z[..., m:]], axis=-1)


def log_mass(optimum: Optimum) -> float:
    """Give the Laplace approximation of the log of a mode's mass."""
    return optimum.value + (len(optimum.u) * np.log(2 * np.pi) - np.linalg.slogdet(optimum.information)[1]) / 2


def _improper_notes(names: list[str], code: str = "improper_posterior") -> Diagnostics:
    return (diagnostic(code, parameters=names, names=listed(names) or "the parameters"),)


def _untested_notes(problem: Problem) -> Diagnostics:
    """Say where a spread of latent variables has an improper prior, whose far tail we cannot test."""
    spreads = {name for group in problem.bound.layout.latent for name in group.sds}
    if not (names := [name for name in problem.bound.improper() if name in spreads]):
        return ()
    return (diagnostic("untested_propriety", parameters=names),)


def _pole_notes(problem: Problem) -> Diagnostics:
    """Say where a prior has infinite mass around one point."""
    if not problem.bound.improper():
        return ()
    found = poles(problem.bound, problem.constrain(problem.starts[0]))
    if not (places := [str(pole) for pole in found if pole.has_infinite_mass]):
        return ()
    return (diagnostic("infinite_prior_mass", poles=places),)


def _improper(problem: Problem, mode: Optimum) -> Diagnostics:
    """Judge from the mode whether the posterior has finite mass."""
    has_latent = problem.n_dense < problem.dim
    if notes := _pole_notes(problem):
        return notes
    if (has_latent or mode.status == "ok") and (level := level_tails(problem, mode.start if has_latent else mode.u)):
        return _improper_notes(level)
    if has_latent:
        return _untested_notes(problem)
    collapsed = problem.collapsed(problem.constrain(mode.u)) and mode.status != "not_converged"
    flat = mode.status in ("boundary", "unidentified") and problem.bound.improper()
    if not (collapsed or flat or mode.status == "unbounded"):
        return ()
    point = diagnose_optimum(problem, mode)
    if point.status == "ok":  # a high-leverage row only made it look so
        return ()
    mask = np.isnan(np.diag(point.cov)) if flat else point.values != problem.constrain(mode.u)
    names = [name for name, own in zip(problem.bound.names, mask, strict=True) if own]
    is_ridge = "unidentified" in (mode.status, point.status)
    return _improper_notes(names, "unidentified_posterior" if is_ridge else "improper_posterior")


def judged_by_draws(problem: Problem, initialisation: Initialisation, values: np.ndarray) -> Diagnostics:
    """Judge it again. Draws that sit where a spread has collapsed show what a search can miss."""
    if initialisation.status == "ok" and (names := problem.collapsed(np.median(values, axis=(0, 1)))):
        return _improper_notes(names)
    return initialisation.notes


def _distant_modes(problem: Problem, mode: Optimum) -> list[Optimum]:
    """Climb from scattered starts too. Heavy tails can give each cluster of the data a mode, all of one height."""
    steps = np.random.default_rng(0).standard_normal((SCATTERED, problem.dim)) * problem.unit
    found = [mode]
    for own in maximise([problem], [mode.start + np.vstack([steps, -steps])], rough=True)[0]:
        if own.status == "ok" and all((own.u - old.u) @ old.information @ (own.u - old.u) > 1 for old in found):
            found.append(own)
    return found[1:]


def place(problem: Problem, *, scatter: bool = False) -> Initialisation:
    """Find the mode and the curvature there. `scatter` looks further for other modes."""
    m, centre = problem.n_dense, problem.starts[0].copy()
    if not m:
        return Initialisation(centre, np.empty((0, 0)))
    (mode,) = refit([problem], rough=True)
    if not np.isfinite(mode.value):
        raise FitError(
            "The posterior density is not finite at any start. Check the fixed values, "
            "priors and link against the data."
        )
    notes = _improper(problem, mode)
    status = gravest(own.status for own in notes)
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
        return Initialisation(centre, scale, (), notes)
    scatter |= any(item.role == "tail" for item in problem.bound.plan.parameters)
    others = mode.rivals or (_distant_modes(problem, mode) if scatter and not problem.bound.mixture else ())
    rivals = tuple(item.u for item in others if log_mass(item) > log_mass(mode) - RIVAL_MASS)
    return Initialisation(centre, scale, rivals, notes)
