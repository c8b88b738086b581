"""Run NUTS, by nutpie or by PyMC, on a placed problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._backend.cache import SAMPLERS as COMPILED
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.problem import Problem
from modinf_pymc._cores import available_cores
from modinf_pymc._inference.nuts.initialise import Initialisation
from modinf_pymc._progress import Progress
from modinf_pymc.errors import FitError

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


def _compiled(problem: Problem, initialisation: Initialisation) -> tuple[Any, str]:
    """Give nutpie's compiled model with this problem's data, and the name of its variable."""
    import nutpie

    from modinf_pymc._backend.standardised import Standardised

    def compile_model() -> tuple[Any, Any]:
        with working_on_graphs():
            standardised = Standardised(problem, initialisation.centre, initialisation.scale)
            return nutpie.compile_pymc_model(standardised.model, var_names=[]), standardised

    compiled, standardised = COMPILED.get(problem.key, compile_model)
    return compiled.with_data(
        **standardised.data(problem, initialisation.centre, initialisation.scale)
    ), standardised.name


def run_nutpie(problem: Problem, initialisation: Initialisation, run: Run) -> Chains:
    """Sample with nutpie, on code that is compiled once for the structure."""
    import nutpie
    import pyarrow

    model, name = _compiled(problem, initialisation)
    finished = [0]

    def count(chains: list[Any]) -> None:
        finished[0] = sum(chain.finished_draws for chain in chains)

    with Progress("Sampling", run.chains * (run.tune + run.draws), run.progress) as progress:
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
        trace = None
        try:
            while trace is None:
                try:
                    trace = sampler.wait(timeout=0.25)
                except TimeoutError:
                    progress.update(finished[0])
        except (KeyboardInterrupt, SystemExit):
            sampler.cancel()
            raise
        except BaseException as error:  # a panic in nutpie's Rust code is no Exception
            cause = str(error).partition("\n")[0]
            raise FitError(f"NUTS failed: {cause}. Check the priors and fixed values against the data.") from error
        progress.update(run.chains * (run.tune + run.draws))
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
