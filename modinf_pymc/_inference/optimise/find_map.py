"""A single fit: `pm.find_MAP` finds the maximum, and Newton's method polishes and judges what it returns."""

import numpy as np

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._inference.optimise.maximise import BETTER, Optimum, maximise
from modinf_pymc._inference.optimise.modes import choose

# L-BFGS-B's stopping rules. A slope is in about standard errors, and a relative gain near the rounding error.
LEVEL = 1e-5
OPTIONS = {"ftol": 1e-15, "maxiter": 500, "maxcor": 30}
KINKED_OPTIONS = OPTIONS | {"maxiter": 50}  # at a kink the slope never vanishes
IDENTIFIED = 1e-6  # information in natural units, in every direction, that no point on the way to an edge has


def find_map(problem: Problem, start: np.ndarray) -> np.ndarray:
    """Run `pm.find_MAP` on the problem's model until it converges, and give the coordinates that it ends at."""
    import pymc as pm

    from modinf_pymc._backend.compiled.interpreter import interpreted_mode

    point, objective = problem.first_point(start), Objective([problem])
    if not np.isfinite(objective.value(point[None])[0]):
        return start
    reach = problem.reach * problem.unit
    bounds = np.column_stack([np.minimum(start - reach, point), np.maximum(start + reach, point)])
    initial = problem.compiled.free_values(problem.constrain(point), problem.inputs)
    options = KINKED_OPTIONS if problem.kinked else OPTIONS
    with working_on_graphs(), problem.model() as model:
        try:
            found = pm.find_MAP(
                "L-BFGS-B",
                model=model,
                initvals=dict(zip(model.free_RVs, initial, strict=True)),
                jitter=False,
                random_seed=0,
                progressbar=False,
                return_inferencedata=False,
                compile_kwargs={"mode": interpreted_mode(deterministic=True)},
                bounds=bounds,
                gtol=LEVEL * np.sqrt(problem.bound.n_obs),
                **options,
            )
        except pm.exceptions.SamplingError:  # the start is so near an edge that it rounds to it on the user's scale
            return start
    return np.concatenate([np.ravel(found[variable.name]) for variable in model.value_vars])


def _polished(problem: Problem, start: np.ndarray) -> Optimum | None:
    """Give the regular optimum that `pm.find_MAP` finds. It reports success at edges and saddles too: give None."""
    ((optimum,),) = maximise([problem], [start[None]], find_map(problem, start)[None])
    if optimum.status != "ok":
        return None
    identified = np.linalg.eigvalsh(optimum.information * problem.unit * problem.unit[:, None])[0] > IDENTIFIED
    return optimum if identified and not optimum.value < Objective([problem]).value(start[None])[0] - BETTER else None


def find_optimum(problem: Problem) -> Optimum:
    """Maximise one problem, which must have something free.

    Where there are several starts, `refit`'s climbs tell which one to search from. An edge is known by the path
    to it, so there Newton's method climbs all the way itself.
    """
    if len(problem.starts) == 1:
        optimum = _polished(problem, problem.starts[0])
        return choose(problem, [optimum] if optimum else maximise([problem], [problem.starts])[0])
    (optima,) = maximise([problem], [problem.starts])
    best = choose(problem, optima)
    if best.status != "ok" or (optimum := _polished(problem, best.start)) is None:
        return best
    return choose(problem, [optimum, *optima])
