"""The posterior by NUTS, with its checks."""

from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import POSTERIOR, Problem
from modinf_pymc._calls import child_seed, chosen_seed, public
from modinf_pymc._diagnostics import Diagnostics, diagnostic, gravest, listed, plural
from modinf_pymc._inference.methods._method import Method, Sampling
from modinf_pymc._inference.nuts.initialise import Initialisation, judged_by_draws, place
from modinf_pymc._inference.nuts.samplers import SAMPLERS, Chains, Run
from modinf_pymc._inference.nuts.switching import numbered_draws
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._memory import require_memory
from modinf_pymc._results.posterior import Posterior, mcmc_statistic

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
# A run that fails its checks at the default settings is repeated with these: target acceptance, and thinning.
RETRIES = ((0.95, 2), (0.99, 5))
MAX_OVERSTEPS = 0.05  # the share of transitions. Against importance sampling, even 20% moved no mean by 0.03 sd
HOPELESS_R_HAT = 1.3
DISPERSION = 2.0  # chains start within this many standard deviations of a mode
MAX_RETRY_WORK = 2e9  # gradient evaluations times rows, in the run that failed


def check_draws(values: np.ndarray) -> dict[str, np.ndarray]:
    """Compute each number's effective sample sizes and R-hat."""
    methods = {"ess_bulk": ("ess", "bulk"), "ess_tail": ("ess", "tail"), "r_hat": ("rhat", "rank")}
    return {name: mcmc_statistic(kind, values, method) for name, (kind, method) in methods.items()}


def faults_of(names: tuple[str, ...], values: np.ndarray, checks: dict[str, np.ndarray], divergences: int) -> list[str]:
    """Say which checks the draws fail."""

    def named(mask: np.ndarray) -> str:
        return listed([name for name, own in zip(names, mask, strict=True) if own], 5)

    varies, least = np.ptp(values, axis=(0, 1)) != 0, MIN_ESS_PER_CHAIN * len(values)
    ess, faults = np.minimum(checks["ess_bulk"], checks["ess_tail"]), []
    if (bad := ~(checks["r_hat"] <= MAX_R_HAT) & (varies | ~varies.any())).any():
        faults.append(f"R-hat is above {MAX_R_HAT} for {named(bad)} (up to {np.max(checks['r_hat'][bad]):.3f})")
    if (bad := ~(ess >= least)).any():
        faults.append(f"the effective sample size is below {least} for {named(bad)} (down to {np.min(ess):.0f})")
    if divergences:
        faults.append(f"{plural(divergences, 'transition')} diverged")
    return faults


def _only_overstepped(problem: Problem, stats: dict[str, np.ndarray]) -> bool:
    """Tell whether a few divergences are to be expected: a step past an end of the support counts as one."""
    if not problem.bound.family.has_moving_end or problem.n_dense < problem.dim:
        return False
    return bool(0 < stats["diverging"].mean() <= MAX_OVERSTEPS)


def _run_chains(problem: Problem, initialisation: Initialisation, sampler: str, run: Run) -> Chains:
    """Share the chains among the modes, so that R-hat shows whether they mix between them."""
    centres, parts = [initialisation.centre, *initialisation.rivals][: run.chains], []
    for i, centre in enumerate(centres):
        own = replace(run, chains=len(range(i, run.chains, len(centres))), seed=child_seed(run.seed, i))
        parts.append(
            SAMPLERS[sampler](
                problem, replace(initialisation, centre=centre, scale=DISPERSION * initialisation.scale), own
            )
        )
    stats = {name: np.concatenate([own[name] for _, own in parts]) for name in parts[0][1]}
    return np.concatenate([u for u, _ in parts]), stats


def _attempt(problem: Problem, initialisation: Initialisation, sampler: str, run: Run, thin: int) -> Chains:
    """Give reported values, and the sampler's statistics. Divergences among the draws that are left out still count."""
    u, stats = _run_chains(problem, initialisation, sampler, replace(run, draws=run.draws * thin))
    diverging = stats["diverging"].reshape(run.chains, run.draws, thin).any(axis=2)
    stats = {name: value[:, ::thin] for name, value in stats.items()} | {"diverging": diverging}
    return problem.constrain(u[:, ::thin]), stats


def _numbered(problem: Problem, values: np.ndarray, stats: dict[str, np.ndarray]) -> tuple[np.ndarray, Diagnostics]:
    """Number a mixture's components, with the densest draw as the pivot. Give any note too."""
    if problem.bound.mixture is None:
        return values, ()
    draws = values.reshape(-1, values.shape[2])
    draws, notes = numbered_draws(problem.bound.mixture, draws, draws[stats["lp"].argmax()])
    return draws.reshape(values.shape), notes


def _first_run(problem: Problem, options: Sampling, seed: int) -> Run:
    latent = problem.n_dense < problem.dim
    hard = latent or len(problem.starts) > 1 or options.sampler == "pymc"
    return Run(
        draws=options.draws,
        tune=options.tune or (1000 if hard else 300),
        chains=options.chains,
        cores=options.cores,
        target_accept=options.target_accept or (0.9 if latent else 0.8),
        low_rank=latent and problem.dim <= 500,
        seed=child_seed(seed, "nuts"),
        progress=options.progress,
    )


def _sample_until_sound(
    problem: Problem, initialisation: Initialisation, options: Sampling, seed: int
) -> tuple[Chains, dict[str, np.ndarray], list[str], Diagnostics]:
    """Give the last run's draws, its checks, its faults and its other notes."""
    run, at_defaults = _first_run(problem, options, seed), options.tune is None and options.target_accept is None
    may_retry = at_defaults and initialisation.status == "ok" and options.draws >= 4 * MIN_ESS_PER_CHAIN
    for target, thin in ((run.target_accept, 1), *RETRIES):
        run = replace(run, target_accept=target, tune=run.tune if thin == 1 else 1000)
        values, stats = _attempt(problem, initialisation, options.sampler, run, thin)
        values, notes = _numbered(problem, values, stats)
        checks = check_draws(values)
        faults = faults_of(
            problem.bound.names,
            values,
            checks,
            0 if _only_overstepped(problem, stats) else int(stats["diverging"].sum()),
        )
        too_long = float(stats["n_steps"].sum()) * thin * problem.n_rows > MAX_RETRY_WORK
        if not faults or not may_retry or too_long or not np.nanmax(checks["r_hat"]) < HOPELESS_R_HAT:
            break
    return (values, stats), checks, faults, notes


def draw_posterior(bound: BoundModel, options: Sampling, seed: int) -> Posterior:
    """Sample a bound model, and check the draws."""
    problem, shape = make_problem(bound, POSTERIOR), (options.chains, options.draws)
    fields: dict[str, Any] = {"sampler": options.sampler, "seed": seed, "_bound": bound}
    if not problem.dim:
        values, stats = problem.constrain(np.empty((*shape, 0))), {"diverging": np.zeros(shape, bool)}
        return Posterior(_values=values, _stats=stats, _checks=check_draws(values), _diagnostics=bound.notes, **fields)
    steps = options.chains * (options.draws + (options.tune or 1000))
    require_memory(8 * steps * (5 * problem.dim + 40), "Sampling", "Ask for fewer draws.")
    initialisation = place(problem)
    (values, stats), checks, faults, remarks = _sample_until_sound(problem, initialisation, options, seed)
    notes = judged_by_draws(problem, initialisation, values)
    is_proper = gravest(own.status for own in notes) == "ok"
    notes = bound.notes + notes + remarks
    if problem.collinear and is_proper:
        notes += (diagnostic("collinear_under_priors", parameters=problem.collinear),)
    if _only_overstepped(problem, stats):
        notes += (diagnostic("steps_past_support", count=int(stats["diverging"].sum())),)
    if faults and is_proper:
        notes += (diagnostic("sampler_not_converged", faults="; ".join(faults)),)
    return Posterior(_values=values, _stats=stats, _checks=checks, _diagnostics=notes, **fields)


METHODS = [Method("sample", draw_posterior)]


@public
def sample(
    model: Any,
    data: Any = None,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    sampler: str = "nutpie",
    target_accept: float | None = None,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> Posterior:
    """Draw from the posterior with NUTS, and check R-hat, effective sample sizes and divergences.

    Parameters
    ----------
    model : Model, pymc.Model or CustomModel
        The spec.
    data : sequence or table
        The observations. A ready ``pm.Model`` needs none, and takes any by the names of its ``pm.Data``.
    draws, chains : int
        The draws to keep from each chain, and the number of chains.
    tune : int, optional
        The warm-up steps of each chain: by default 300, or 1000 for mixtures and group effects.
    cores : int, optional
        The cores to use. The draws do not depend on it.
    sampler : {"nutpie", "pymc"}
        Whose NUTS to run.
    target_accept : float, optional
        The acceptance rate that tuning aims for. Where neither this nor `tune` is given, a run that fails its
        checks is repeated, at most twice, with smaller steps and thinning.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after two seconds.
    missing : {"error", "drop"}
        What to do with rows that have missing values.
    seed : int, optional
        Equal seeds give equal draws. The result records the one that was used.

    Returns
    -------
    Posterior
        Every status but ``ok`` also raises a `ModinfWarning`.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> posterior = mi.sample(coin, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1], seed=1)
    >>> round(float(posterior.mean["p"]), 1)
    0.6
    """
    options, seed = Sampling(draws, tune, chains, cores, sampler, target_accept, progress), chosen_seed(seed)
    return draw_posterior(bind(model, data, missing), options, seed)
