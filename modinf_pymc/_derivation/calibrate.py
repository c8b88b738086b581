"""Simulation-based calibration (Talts et al. 2018), with test quantities that read the data (Modrák et al. 2023)."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import POSTERIOR
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._calls import child_seed, choice, chosen_seed, public, whole
from modinf_pymc._data.components import relabelled
from modinf_pymc._data.design import design_without_response
from modinf_pymc._data.table import make_table
from modinf_pymc._derivation.check import provenance
from modinf_pymc._derivation.inputs.cases import Case
from modinf_pymc._derivation.inputs.simulate import draw_response, pick_rows, with_response
from modinf_pymc._derivation.language.densities import Density, Factor, Tabulated
from modinf_pymc._derivation.language.forms import check_names, guarded, is_distribution, make_form
from modinf_pymc._derivation.language.names import data_names, derived
from modinf_pymc._derivation.outcome import ClaimError, Outcome
from modinf_pymc._derivation.search import counterexample
from modinf_pymc._diagnostics import Diagnostic, diagnostic, plural
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.sample import draw_posterior
from modinf_pymc._inference.nuts.initialise import place
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._inference.verify import FALSE_ALARM
from modinf_pymc._progress import Progress
from modinf_pymc._results.report import Report
from modinf_pymc._spec.model import CustomModel, Model, as_spec, plan_of
from modinf_pymc._spec.settings import require_within_limits
from modinf_pymc.errors import DataError, FitError, SpecError

MAX_RANK = 99
DEFAULT_ROWS = 20
MIN_TRIALS = 20  # with fewer, even a grossly wrong posterior can look right
MAX_TROUBLE = 0.1  # the share of trials whose sampler may fail its checks
LOGLIK = "log-likelihood"
_SAMPLING = Sampling(draws=1000, chains=2, progress=False)


def _template(model: Model | CustomModel, data: Any, missing: str) -> BoundModel:
    """Bind the model to what there is: data, predictors alone, or nothing."""
    if isinstance(model, Model):
        plan = plan_of(model)
        if data is None or (
            plan.response and plan.predictor_columns and plan.response.columns[0] not in make_table(data).columns
        ):
            return bind_design(design_without_response(model, data, choice(missing, "missing", ("error", "drop"))))
    return bind(model, data, missing)


def _simulate(template: BoundModel, truth: np.ndarray, n: int, rng: np.random.Generator) -> BoundModel:
    rows, stop = pick_rows(template, n, rng), None
    if template.response_form.kind == "censored":
        # Censoring must say nothing about the parameters, so its times come from another draw of them.
        stop = draw_response(template, template.prior_draws(1, rng)[0], rows, rng)
    y = draw_response(template, truth, rows, rng)
    if not np.isfinite(y).all():
        raise DataError("A simulated value is not finite.")
    return template.builder.rebound(with_response(template, rows, y, stop), np.ones(n))


def _draw(distribution: Any, size: int, width: int, rng: np.random.Generator) -> np.ndarray:
    if hasattr(distribution, "rvs"):
        drawn = np.asarray(guarded(lambda: distribution.rvs(size=size, random_state=rng)), float)
    else:
        drawn = np.asarray(guarded(lambda: distribution.sample(size, rng=rng)), float)
    if drawn.size != size * width or np.isnan(drawn).any():
        raise ClaimError(f"the claimed distribution does not give {plural(width, 'number')} a draw, or gives NaN")
    return drawn.reshape(size, width)


def _claimed_draws(form: Any, bound: BoundModel, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Draw from the user's posterior, with NaN for numbers that it leaves out. Also tell whether it is joint."""
    density, problem = Density(form, bound, data_names(bound)), make_problem(bound, POSTERIOR)
    draws = np.full((MAX_RANK, len(bound.names)), np.nan)
    factors = sorted(density.factors, key=lambda factor: factor.conditional)
    for factor in factors:
        if is_distribution(factor.form):
            draws[:, factor.places] = _draw(factor.form, MAX_RANK, len(factor.places), rng)
        elif factor.conditional:
            for point in draws:
                point[factor.places] = _draw(_conditional(density, factor, point), 1, len(factor.places), rng)[0]
        elif len(factor.places) == 1:
            (i,), initialisation = factor.places, place(problem)
            centre, (low, high) = problem.constrain(initialisation.centre), problem.supports(initialisation.centre)
            slopes = problem.jacobian(initialisation.centre)[i, : len(initialisation.scale)] @ initialisation.scale
            table = Tabulated(density.marginal(factor, centre), low[i], high[i], centre[i], np.linalg.norm(slopes))
            draws[:, i] = table.rvs(MAX_RANK, rng)
        else:
            raise SpecError(
                "calibrate must draw from the posterior, which it cannot do from a joint density function. "
                "Give a distribution for each parameter, or use check_derivation."
            )
        _fill_derived(bound, draws)
    joint = len(factors) == 1 or factors[-1].conditional
    return draws, joint and not np.isnan(draws[:, bound.layout.primary]).any()


def _fill_derived(bound: BoundModel, draws: np.ndarray) -> None:
    """Give a normal's spread under its other name too."""
    for i, (j, power) in derived(bound).items():
        draws[:, i] = np.where(np.isnan(draws[:, i]), draws[:, j] ** power, draws[:, i])
        draws[:, j] = np.where(np.isnan(draws[:, j]), draws[:, i] ** (1 / power), draws[:, j])


def _conditional(density: Density, factor: Factor, point: np.ndarray) -> Any:
    distribution = density.at(factor, point)[0].form
    if not is_distribution(distribution):
        raise SpecError("For calibrate, a factor that reads other parameters must be a distribution, not a density.")
    return distribution


def _quantities(bound: BoundModel, values: np.ndarray, joint: bool) -> dict[str, np.ndarray]:
    """Give what is ranked. Ranks of the parameters alone would pass a posterior that ignores the data."""
    found = {name: own for name, own in zip(bound.names, values.T, strict=True) if not np.isnan(own).any()}
    if joint:
        total = bound.log_likelihood(values)
        return found | {LOGLIK: np.nan_to_num(total, nan=-np.inf)}
    problem = make_problem(bound, POSTERIOR)
    guess = dict(zip(bound.names, problem.constrain(problem.starts[0]), strict=True))
    return found | {f"|{name} - estimate|": np.abs(own - guess[name]) for name, own in found.items()}


def _rank(values: np.ndarray, rng: np.random.Generator) -> int:
    """Rank the first value among the others, breaking ties at random."""
    return int((values[1:] < values[0]).sum() + rng.integers((values[1:] == values[0]).sum() + 1))


def _uniformity(ranks: Sequence[int], rng: np.random.Generator) -> tuple[float, str]:
    """Test ranks for a shift, a wrong spread and any other departure. Give the strongest, as a normal score."""
    levels = (np.array(ranks) + rng.random(len(ranks))) / (MAX_RANK + 1)
    scores = special.ndtri(levels)
    shift, spread = scores.sum() / math.sqrt(len(scores)), ((scores - scores.mean()) ** 2).sum()
    narrow, wide = stats.chi2.sf(spread, len(scores) - 1), stats.chi2.cdf(spread, len(scores) - 1)
    tails = {
        f"lies too {'low' if shift > 0 else 'high'}": special.ndtr(-abs(shift)),
        f"is too {'narrow' if narrow < wide else 'wide'}": np.nan_to_num(min(narrow, wide), nan=0.5),
        "has the wrong shape": stats.kstest(levels, "uniform").pvalue / 2,
    }
    named = min(list(tails)[:2], key=lambda key: tails[key])
    fault = named if tails[named] < FALSE_ALARM else min(tails, key=lambda key: tails[key])
    return float(-special.ndtri(max(min(tails.values()), 1e-300))), fault


def _table(ranks: dict[str, list[int]], doubt: str, rng: np.random.Generator) -> dict[str, list[Any]]:
    critical, rows = float(-special.ndtri(FALSE_ALARM / 2 / (3 * max(len(ranks), 1)))), {}
    for name, own in ranks.items():
        score, fault = _uniformity(own, rng)
        if score > critical:
            ours = name == LOGLIK or name.startswith("|")
            detail = "the posterior does not follow the data as it should" if ours else f"the posterior {fault}"
            rows[name] = ["fail", score, critical, len(own), detail]
        else:
            rows[name] = ["undecided" if doubt else "pass", score, critical, len(own), doubt]
    return rows


@dataclass
class _Trials:
    """What the trials came to. They stop at the first on which the user's posterior is `broken`."""

    count: int = 0
    ranks: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    troubled: int = 0  # those whose sampler failed its checks
    refused: list[str] = field(default_factory=list)  # why simulated data sets could not be used
    broken: dict[str, Any] | None = None  # a counterexample

    def run(self, template: BoundModel, form: Any, n: int, seed: int) -> None:
        """Run one more: draw parameters and data, and rank the parameters in their posterior."""
        self.count += 1
        rng = np.random.default_rng(seed)
        truth = template.prior_draws(1, rng)[0]
        try:
            bound = _simulate(template, truth, n, rng)
            if form is None:
                sampled = draw_posterior(bound, _SAMPLING, seed)
                draws, joint = sampled._draws[:: len(sampled._draws) // MAX_RANK][:MAX_RANK], True
                draws = relabelled(bound.mixture, draws) if bound.mixture else draws  # as the truth is
                self.troubled += sampled.status != "ok"
            else:
                check_names(form, "posterior", bound, data_names(bound))
                draws, joint = _claimed_draws(form, bound, rng)
        except ClaimError as error:
            self.broken = counterexample(Case(bound, {}, seed, False), Outcome("fail", why=str(error)))
        except SpecError:
            raise
        except (ValueError, FitError) as error:  # such as a draw that rounds to a bound of the support
            self.refused.append(str(error))
        else:
            for name, values in _quantities(bound, np.vstack([truth, draws]), joint).items():
                self.ranks[name].append(_rank(values, rng))


def _conclude(found: _Trials, trials: int, seed: int) -> tuple[dict[str, list[Any]], list[Diagnostic]]:
    """Give the rows of the table, and the notes."""
    refused, used = found.refused, trials - len(found.refused)
    if not used:
        raise FitError(f"No data set that the priors gave could be used. {refused[0]} Try tighter priors.")
    notes, doubt = [], ""
    if found.troubled:
        notes.append(diagnostic("troubled_trials", count=found.troubled, total=used))
    if refused:
        notes.append(diagnostic("refused_trials", count=len(refused), total=trials, reason=refused[0]))
    if found.broken:
        return {"posterior": ["fail", math.nan, math.nan, found.count, found.broken["why"]]}, notes
    if found.troubled + len(refused) > MAX_TROUBLE * trials:
        doubt = "too many trials went wrong; try tighter priors"
    elif used < MIN_TRIALS:
        doubt = f"{plural(used, 'trial')} cannot show much; run at least {MIN_TRIALS}"
    if doubt:
        notes.append(diagnostic("undecided_calibration", cause=doubt))
    return _table(found.ranks, doubt, np.random.default_rng(child_seed(seed, "ties"))), notes


@public
def calibrate(
    model: Model | CustomModel,
    data: Any = None,
    *,
    n: int | None = None,
    posterior: Any = None,
    trials: int = 100,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> Report:
    """Run simulation-based calibration: check that parameters drawn from the prior rank evenly in their posteriors.

    Each trial draws parameters from the prior, simulates data from them, and ranks them among 99 posterior draws.
    A pass rules out gross errors only: 100 trials catch a shift of about half a posterior standard deviation.

    Parameters
    ----------
    model : Model or CustomModel
        The spec, with proper priors.
    data : sequence or table, optional
        It lends its predictors, its number of rows, and the scale of any default priors.
    n : int, optional
        The rows in each simulated data set: by default those of `data`, or 20.
    posterior : str, callable or dict, optional
        Your own posterior, in the forms of `check_derivation`'s ``posterior`` claim. By default, that of `sample`.
    trials : int
        The number of data sets.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after two seconds.
    missing : {"error", "drop"}
        What to do with rows that have missing values.
    seed : int, optional
        Equal seeds give equal reports. The report records the one that was used.

    Returns
    -------
    Report
        One row for each parameter and for the log-likelihood. ``error`` is the ranks' distance from uniform, in
        standard errors, and ``tolerance`` allows for the number of tests.

    Examples
    --------
    >>> counts = mi.Model("poisson", priors={"mu": "Gamma(2, 1)"})
    >>> mi.calibrate(counts, n=5, posterior="Gamma(2 + sum(x), 1 + n)", seed=1).passed
    True
    >>> mi.calibrate(counts, n=5, posterior="Gamma(2 + n, 1 + sum(x))", seed=1).passed
    False
    """
    trials, seed = whole(trials, "trials"), chosen_seed(seed)
    require_within_limits(posterior, "posterior")
    form = None if posterior is None else make_form(posterior, "posterior")
    model = as_spec(model)
    template = _template(model, data, missing)
    if n is None:
        n = DEFAULT_ROWS if data is None else template.n_obs
    n = whole(n, "n")
    if not template.names:
        raise SpecError("The model has nothing free, so there is no posterior to calibrate.")
    template.require_proper("Calibration")
    found = _Trials()
    with Progress("Calibrating", trials, progress) as bar:
        while found.count < trials and not found.broken:
            bar.update(found.count)
            found.run(template, form, n, child_seed(seed, "trial", found.count))
    rows, notes = _conclude(found, trials, seed)
    ranks = {} if found.broken else dict(found.ranks)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["verdict", "error", "tolerance", "trials", "detail"])
    subject = f"Calibration of {'NUTS' if form is None else 'your posterior'} for {model!r}"
    return Report(
        kind="calibrate",
        seed=seed,
        _subject=f"{subject}, {plural(trials, 'trial')} of {plural(n, 'row')}, seed {seed}",
        _table=table.rename_axis("check"),
        _counterexamples={"posterior": found.broken} if found.broken else {},
        _diagnostics=(*template.notes, *notes),
        _details=provenance(template, with_data=data is not None) | {"ranks": ranks, "max_rank": MAX_RANK},
    )
