"""The evidence of one model, by a closed form, bridge sampling, SMC or Laplace's approximation."""

import math
from collections.abc import Callable

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import POSTERIOR
from modinf_pymc._calls import child_seed, choice, chosen_seed, public
from modinf_pymc._data.components import exchangeable, is_ordered, relabelled
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.exact import exact_posterior, require_exact
from modinf_pymc._inference.methods.sample import draw_posterior
from modinf_pymc._inference.nuts.initialise import log_mass
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._numerics.mixtures import log_mean_exp
from modinf_pymc._results.base import require
from modinf_pymc._results.evidence import Evidence
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._selection.bridge import bridge
from modinf_pymc.errors import FitError, SpecError

METHODS = ("auto", "exact", "bridge", "smc", "laplace")
NOISY = 0.25  # a standard error of the log evidence above which it, too, is doubtful
SMC_CHAINS, SMC_DRAWS = 6, 2000


def bridge_integral(posterior: Posterior, seed: int) -> tuple[float, float]:
    """Integrate prior times likelihood, over the ordered components where there are any."""
    bound = posterior._bound
    problem = make_problem(bound, POSTERIOR)
    stack = Objective([problem])
    if not problem.dim:
        return float(stack.value(np.empty((1, 0)))[0]), 0.0

    def log_density(u: np.ndarray) -> np.ndarray:
        values = stack.value(u)
        return np.where(is_ordered(bound.mixture, problem.constrain(u)), values, -np.inf) if bound.mixture else values

    chains = posterior._values
    if bound.mixture:
        chains = np.array([relabelled(bound.mixture, chain) for chain in chains])
    return bridge(log_density, problem.unconstrain(chains), np.random.default_rng(child_seed(seed, "bridge")))


def _normalised(bound: BoundModel, integral: tuple[float, float], seed: int) -> tuple[float, float]:
    log_mass_, error = bound.builder.log_prior_mass(np.random.default_rng(child_seed(seed, "order")))
    return integral[0] - log_mass_, math.hypot(integral[1], error)


def bridge_evidence(posterior: Posterior, seed: int) -> tuple[float, float]:
    """Give the log evidence and its standard error."""
    return _normalised(posterior._bound, bridge_integral(posterior, seed), seed)


def _smc(bound: BoundModel, seed: int) -> tuple[float, float]:
    import pymc as pm

    model = bound.builder.user_model(from_prior=True)
    with working_on_graphs():
        trace = pm.sample_smc(
            SMC_DRAWS,
            chains=SMC_CHAINS,
            cores=1,
            model=model,
            random_seed=child_seed(seed, "smc"),
            progressbar=False,
            compute_convergence_checks=False,
        )
    # Each chain lists a value for every stage, as NaN but for the last, and the lists differ in length.
    stages = [
        np.hstack(list(np.ravel(chain))).astype(float)
        for chain in np.squeeze(trace["sample_stats"]["log_marginal_likelihood"].values)
    ]
    logs = np.array([chain[~np.isnan(chain)][-1] for chain in stages])
    found = float(log_mean_exp(logs)), float(logs.std(ddof=1) / np.sqrt(len(logs)))
    # Components with the same priors are sampled in every order, so their prior is whole as it is.
    return _normalised(bound, found, seed) if bound.mixture and not exchangeable(bound.mixture) else found


def _laplace(bound: BoundModel, seed: int) -> float:
    problem = make_problem(bound, POSTERIOR)
    if problem.n_dense < problem.dim or problem.kinked:
        raise SpecError(
            "Laplace's approximation needs a smooth posterior without latent variables. Use method='bridge'."
        )
    (mode,) = refit([problem])
    if mode.status != "ok":
        raise FitError(
            f"Laplace's approximation needs a regular mode, and this one is {mode.status}. Use method='bridge'."
        )
    return _normalised(bound, (log_mass(mode), 0.0), seed)[0]


def default_prior_notes(bound: BoundModel) -> Diagnostics:
    """Say so where an evidence rests on default priors."""
    if not (names := bound.defaulted()):
        return ()
    return (diagnostic("default_prior_evidence", parameters=names),)


def find_evidence(bound: BoundModel, posterior: Callable[[], Posterior], method: str, seed: int) -> Evidence:
    """Compute the evidence. `posterior` is called only if draws are needed."""
    bound.require_proper("The evidence")
    closed = None
    if method == "exact":
        closed = require_exact(bound)
    elif method == "auto" or not bound.names:
        closed = exact_posterior(bound)
    notes = [*bound.builder.evidence_cautions(), *default_prior_notes(bound)]
    if closed is not None:
        method, value, error = "exact", closed.log_evidence, 0.0
    elif method == "laplace":
        value, error = _laplace(bound, seed), math.nan
        notes.append(diagnostic("laplace_evidence"))
    elif method == "smc":
        value, error = _smc(bound, seed)
    else:
        method, draws = "bridge", posterior()
        if draws.status not in ("ok", "not_converged"):
            raise FitError("The evidence is infinite, because the posterior is improper.")
        value, error = bridge_evidence(draws, seed)
        if draws.status != "ok":
            notes.append(diagnostic("unconverged_evidence"))
    if error > NOISY:
        notes.append(diagnostic("noisy_evidence", stderr=error))
    return Evidence(
        log_evidence=float(value),
        se=float(error),
        method=method,
        seed=seed,
        _diagnostics=tuple(notes),
        _details=bound.provenance(),
    )


@public
def evidence(posterior: Posterior | ExactPosterior, *, method: str = "auto", seed: int | None = None) -> Evidence:
    """Compute the log marginal likelihood of a fitted model.

    Improper priors are refused, and default priors are flagged, because the evidence depends on them.

    Parameters
    ----------
    posterior : Posterior or ExactPosterior
        The fit.
    method : {"auto", "exact", "bridge", "smc", "laplace"}
        By default, the closed form where there is one, and otherwise bridge sampling.
    seed : int, optional
        Equal seeds give equal results.

    Returns
    -------
    Evidence
        With ``log_evidence``, its standard error ``se``, and the ``method`` that was used.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> posterior = mi.sample(coin, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1], seed=1)
    >>> round(mi.evidence(posterior, method="bridge", seed=1).log_evidence, 1)
    -7.3
    """
    require(posterior, Posterior | ExactPosterior, "evidence takes the result of sample or exact")
    chosen, bound = chosen_seed(seed), posterior._bound

    def draws() -> Posterior:
        return posterior if isinstance(posterior, Posterior) else draw_posterior(bound, Sampling(), chosen)

    return find_evidence(bound, draws, choice(method, "method", METHODS), chosen)
