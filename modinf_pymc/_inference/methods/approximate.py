"""The posterior by Laplace's method or by ADVI, judged and corrected by importance sampling (Yao and others, 2018)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import integrated, marginal_builder
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import POSTERIOR, Problem
from modinf_pymc._calls import child_seed, choice, chosen_seed, public, whole
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._inference.methods._method import Method, Sampling
from modinf_pymc._inference.methods.sample import check_draws, draw_posterior
from modinf_pymc._inference.nuts.initialise import place
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._inference.uncertainty.pareto import MAX_PARETO_K, resampled_chains, smoothed_weights
from modinf_pymc._memory import require_memory
from modinf_pymc._results.posterior import APPROXIMATIONS, Posterior
from modinf_pymc.errors import SpecError

FEWEST_DF = 3
LEAST_EFFECTIVE_SHARE = 0.1
FEWEST_DRAWS = 100


@dataclass(frozen=True)
class _Draws:
    """Reported values, one draw a row, with the log of the posterior's density over that of the approximation."""

    values: np.ndarray
    log_ratios: np.ndarray
    notes: Diagnostics


def _standard_draws(size: int, dim: int, rng: np.random.Generator, *, heavy: bool) -> tuple[np.ndarray, np.ndarray]:
    """Draw a standard normal, or a t, whose heavier tails keep the weights bounded. Give the log kernels too."""
    z, df = rng.standard_normal((size, dim)), FEWEST_DF + dim  # with fewer, its spread of lengths would waste draws
    if not heavy:
        return z, -(z**2).sum(axis=1) / 2
    z /= np.sqrt(rng.chisquare(df, (size, 1)) / df)
    return z, -(df + dim) / 2 * np.log1p((z**2).sum(axis=1) / df)


def _normal_draws(problem: Problem, method: str, size: int, rng: np.random.Generator, *, heavy: bool) -> _Draws:
    """Draw from a normal in the problem's coordinates: that at the mode, or that which ADVI finds from there."""
    start = place(problem, scatter=True)
    z, log_q = _standard_draws(size, problem.dim, rng, heavy=heavy)
    if method != "laplace":
        from modinf_pymc._backend.advi import fit_advi

        mean, root = fit_advi(problem, start.centre, start.scale, method, int(rng.integers(2**31)))
        z = mean + (z * root if root.ndim == 1 else z @ root.T)
    u = start.coordinates(z)
    notes = start.notes + ((diagnostic("several_modes"),) if start.rivals else ())
    return _Draws(problem.constrain(u), Objective([problem]).value(u) - log_q, notes)


def _nested_laplace(problem: Problem, size: int, rng: np.random.Generator, *, heavy: bool) -> _Draws:
    """Approximate the parameters' marginal posterior, and the effects b given those (Rue and others, 2009).

    The joint mode of a hierarchical model lies in the neck of its funnel, and is no guide. With the joint log density
    h, a draw b = b̂ + H^(-1/2) z adds h(b) − h(b̂) + ‖z‖² / 2 to the log ratio, which is 0 where h is quadratic in b.
    """
    marginal = integrated(problem.bound, method="laplace")
    if (builder := marginal_builder(marginal)) is None:
        raise SpecError("A PyMC model's latent variables have no Laplace posterior. Use method='advi', or sample.")
    if reason := builder.no_point_estimate("map"):
        raise SpecError(reason)
    outer = _normal_draws(make_problem(marginal, POSTERIOR), "laplace", size, rng, heavy=heavy)
    possible = np.isfinite(outer.log_ratios)
    values = np.where(possible[:, None], outer.values, outer.values[possible.argmax()])
    given = builder.given_data
    z = rng.standard_normal((size, 1, given.size)) * [[1], [0]]
    both = given.joint_values(np.repeat(values, 2, axis=0), given.effects(values, z))
    if builder.integration == "exact":
        return _Draws(both[::2], outer.log_ratios, outer.notes)
    drawn, at_modes = Objective([problem]).value(problem.unconstrain(both)).reshape(-1, 2).T
    return _Draws(both[::2], outer.log_ratios + drawn - at_modes + (z**2).sum(axis=(1, 2)) / 2, outer.notes)


def approximate_posterior(bound: BoundModel, method: str, size: int, seed: int, *, correct: bool = True) -> Posterior:
    """Approximate a bound model's posterior, and check the approximation."""
    problem, rng = make_problem(bound, POSTERIOR), np.random.default_rng(child_seed(seed, "approximate"))
    if not problem.dim:
        return draw_posterior(bound, Sampling(size, chains=1), seed)
    require_memory(8 * 10 * size * problem.dim, "This approximation", "Ask for fewer draws.")
    if method == "laplace" and problem.n_dense < problem.dim:
        found = _nested_laplace(problem, size, rng, heavy=correct)
    else:
        found = _normal_draws(problem, method, size, rng, heavy=correct)
    weights, k = smoothed_weights(found.log_ratios)
    notes, effective = bound.notes + found.notes, 1 / (weights**2).sum()
    if k > MAX_PARETO_K or effective < LEAST_EFFECTIVE_SHARE * size:
        notes += (diagnostic("poor_approximation", k=k, effective=effective, draws=size),)
    values = resampled_chains(found.values[None], weights) if correct else found.values[None]
    return Posterior(
        sampler=method,
        pareto_k=k,
        corrected=correct,
        seed=seed,
        _bound=bound,
        _values=values,
        _stats={"diverging": np.zeros((1, size), bool)},
        _checks={name: own for name, own in check_draws(values).items() if name != "r_hat"},
        _diagnostics=notes,
    )


def _fit(method: str, bound: BoundModel, options: Sampling, seed: int) -> Posterior:
    return approximate_posterior(bound, method, max(options.chains * options.draws, FEWEST_DRAWS), seed)


METHODS = [Method(name, partial(_fit, name)) for name in APPROXIMATIONS]


@public
def approximate(
    model: Any,
    data: Any = None,
    *,
    method: str = "laplace",
    draws: int = 4000,
    correct: bool = True,
    missing: str = "error",
    seed: int | None = None,
) -> Posterior:
    """Approximate the posterior by a normal, and correct that by Pareto-smoothed importance sampling.

    Parameters
    ----------
    model : Model, pymc.Model or CustomModel
        The spec.
    data : sequence or table
        The observations. A ready ``pm.Model`` needs none, and takes any by the names of its ``pm.Data``.
    method : {"laplace", "advi", "fullrank_advi"}
        The normal at the mode, or the one that PyMC's ADVI finds. Each lives on the unbounded scale that NUTS uses.
    draws : int
        The number of draws in all.
    correct : bool
        False gives the draws of the approximation itself. They are judged all the same.
    missing : {"error", "drop"}
        What to do with rows that have missing values.
    seed : int, optional
        Equal seeds give equal draws.

    Returns
    -------
    Posterior
        Its status is ``not_converged`` if ``pareto_k`` is above 0.7, if under a tenth of the draws are effective, or if
        the posterior has several modes.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> posterior = mi.approximate(coin, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1], seed=1)
    >>> posterior.status, round(float(posterior.mean["p"]), 1)
    ('ok', 0.6)
    """
    method, size = choice(method, "method", APPROXIMATIONS), whole(draws, "draws", FEWEST_DRAWS)
    if not isinstance(correct, bool | np.bool_):
        raise SpecError(f"correct must be True or False, not {correct!r}.")
    return approximate_posterior(bind(model, data, missing), method, size, chosen_seed(seed), correct=bool(correct))
