"""Run NUTS, by nutpie or by PyMC, on a placed problem."""

import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from modinf_pymc._backend.cache import SAMPLERS as COMPILED
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.problem import Problem
from modinf_pymc._cores import available_cores
from modinf_pymc._inference.nuts.initialise import Initialisation
from modinf_pymc._progress import Progress
from modinf_pymc.errors import FitError

if TYPE_CHECKING:
    from modinf_pymc._inference.nuts.density import Density

CALLBACK_SECONDS = 8.0  # about what nutpie's first wrapper takes to compile, so neither choice loses much more
MAX_CALLBACK_SIZE = 20_000  # rows times coordinates. Larger problems gain more from running chains in parallel
PACE_SECONDS = 0.7  # before which the slow first steps of the warm-up say little about a run's length

# ArviZ's name for each statistic that is kept, and nutpie's.
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
}

# The coordinates, as chains by draws by coordinates, and the statistics.
type Chains = tuple[np.ndarray, dict[str, np.ndarray]]


@dataclass(frozen=True)
class Run:
    """The settings of one run."""

    draws: int
    tune: int
    chains: int
    cores: int | None
    target_accept: float
    low_rank: bool
    seed: int
    progress: bool | None


def _density(problem: Problem, initialisation: Initialisation) -> "Density":
    """Give the density of this problem's structure."""
    from modinf_pymc._backend.standardised import Standardised
    from modinf_pymc._inference.nuts.density import Density

    def build() -> Density:
        return Density(Standardised(problem, initialisation.centre, initialisation.scale), problem.dim)

    return COMPILED.get(problem.key, build)


def _trace(model: Any, run: Run, seconds: float = math.inf) -> Any:
    """Give nutpie's raw trace, or None as soon as the pace shows that it would take more than `seconds`."""
    import nutpie

    total = run.chains * (run.tune + run.draws)
    finished = [0]

    def count(chains: list[Any]) -> None:
        finished[0] = sum(chain.finished_draws for chain in chains)

    with Progress("Sampling", total, run.progress) as progress:
        start = time.perf_counter()
        sampler = nutpie.sample(
            model,
            draws=run.draws,
            tune=run.tune,
            chains=run.chains,
            cores=min(run.cores or available_cores(), run.chains),
            seed=run.seed,
            target_accept=run.target_accept,
            adaptation="low_rank" if run.low_rank else "diag",
            progress_bar=False,
            progress_callback=count,
            return_raw_trace=True,
            blocking=False,
        )
        while (trace := _wait(sampler)) is None:
            progress.update(finished[0])
            elapsed = time.perf_counter() - start
            if elapsed > PACE_SECONDS and elapsed * total / max(finished[0], 1) > seconds:
                sampler.cancel()
                return None
        progress.update(total)
    return trace


def _wait(sampler: Any) -> Any:
    """Give the trace, or None if it is not ready in a moment."""
    try:
        return sampler.wait(timeout=0.25)
    except TimeoutError:
        return None
    except (KeyboardInterrupt, SystemExit):
        sampler.cancel()
        raise
    except BaseException as error:  # a panic in nutpie's Rust code is no Exception
        cause = str(error).partition("\n")[0]
        raise FitError(f"NUTS failed: {cause}. Check the priors and fixed values against the data.") from error


def _trace_by_callback(density: "Density", data: dict[str, np.ndarray], run: Run) -> Any:
    """Give the trace, or None where compiling would be quicker. Callbacks hold the GIL, so they use one core."""
    model = density.by_callback(data)
    start = time.perf_counter()
    trace = _trace(model, replace(run, cores=1), CALLBACK_SECONDS)
    density.callback_seconds += time.perf_counter() - start
    return trace


def run_nutpie(problem: Problem, initialisation: Initialisation, run: Run) -> Chains:
    """Sample with nutpie. Short runs call back into Python, until the structure is worth compiling a wrapper for."""
    import pyarrow

    density = _density(problem, initialisation)
    name = density.standardised.name
    data = density.standardised.data(problem, initialisation.centre, initialisation.scale)
    is_small = problem.n_dense == problem.dim and problem.n_rows * problem.dim <= MAX_CALLBACK_SIZE
    trace = None
    if is_small and not density.is_compiled and density.callback_seconds < CALLBACK_SECONDS:
        trace = _trace_by_callback(density, data, run)
    if trace is None:
        trace = _trace(density.compiled(data), run)
    draws, stats = ([pyarrow.record_batch(batch).slice(run.tune) for batch in part] for part in trace.get_arrow_trace())
    z = np.array([batch[name].flatten().to_numpy().reshape(run.draws, problem.dim) for batch in draws])
    return initialisation.coordinates(z), {
        ours: np.array([batch[theirs].to_numpy(zero_copy_only=False) for batch in stats])
        for ours, theirs in _STATS.items()
    }


def run_pymc(problem: Problem, initialisation: Initialisation, run: Run) -> Chains:
    """Sample with PyMC's own NUTS. It compiles on every call, and forks only when it is given `cores`."""
    import pymc as pm
    from pymc.exceptions import SamplingError

    from modinf_pymc._backend.standardised import Standardised

    standardised = Standardised(problem, initialisation.centre, initialisation.scale)
    try:
        with working_on_graphs():
            trace = pm.sample(
                run.draws,
                tune=run.tune,
                chains=run.chains,
                cores=run.cores or 1,
                random_seed=run.seed,
                target_accept=run.target_accept,
                nuts_sampler="pymc",
                init="jitter+adapt_diag",
                progressbar=bool(run.progress),
                quiet=not run.progress,
                compute_convergence_checks=False,
                model=standardised.model,
            )
    except SamplingError as error:
        raise FitError(f"NUTS failed: {str(error).splitlines()[0]}") from error
    z = trace["posterior"][standardised.name].values
    if z.shape[:2] != (run.chains, run.draws):
        raise KeyboardInterrupt  # PyMC returns what it has after Ctrl-C
    return initialisation.coordinates(z), {name: trace["sample_stats"][name].values for name in _STATS}


SAMPLERS = {"nutpie": run_nutpie, "pymc": run_pymc}
