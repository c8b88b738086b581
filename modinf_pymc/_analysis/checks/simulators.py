"""Pairs of a model check's statistics: those of the data, and those of data that a fit has made."""

from collections.abc import Iterator, Sequence
from functools import singledispatch

import numpy as np

from modinf_pymc._analysis.checks import replicate
from modinf_pymc._analysis.checks.normal_scores import coded_response, ends_on_extremes, refuse_own_censoring
from modinf_pymc._analysis.checks.statistics import (
    Datasets,
    Statistic,
)
from modinf_pymc._analysis.quantities.quantity import require_formula
from modinf_pymc._backend.mixed.targets import for_groups
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._inference.uncertainty.draws import parameter_draws
from modinf_pymc._results.estimate import Estimate, target_of
from modinf_pymc._results.fit import ModelFit
from modinf_pymc.errors import SpecError

POSTERIOR_DRAWS = 4096


class Simulator:
    """A posterior predictive check: each draw of the parameters judges the data, and one simulated data set."""

    n_estimated = 0  # parameters that are fitted to each data set
    censors = False  # whether simulated data is censored as the data was; if not, censored rows are filled in
    uses_priors = True
    makes_new_series = False  # if not, each simulated row follows the data's own past

    def __init__(self, fit: ModelFit, seed: int, draws: np.ndarray) -> None:
        self.fit, self.rng = fit, np.random.default_rng(seed)
        if fit._bound.joint:
            raise SpecError("This model gives one joint density for all its rows, and the checks need one for each.")
        fit._bound.builder.require_values("check_fit")
        refuse_own_censoring(fit._bound, "check_fit")
        self.bound = fit._bound.builder.written_out(fit._bound)
        with_effects, self.draws = self.bound.builder.with_latent(self.bound, draws)
        self.distribution = with_effects.distribution(self.draws[:1])
        if self.bound.labels is None:
            require_formula(self.distribution, "cdf", "check_fit")

    def _statistics(
        self, y: np.ndarray, values: np.ndarray, statistics: Sequence[Statistic], high: np.ndarray | None = None
    ) -> np.ndarray:
        uniforms = self.rng.random(y.shape)
        distribution = self.distribution.with_values(values)
        sets = Datasets(
            y,
            distribution.following(y) if self.makes_new_series else distribution,
            uniforms,
            ends_on_extremes(self.fit),
            high,
        )
        return np.column_stack([statistic.compute(sets) for statistic in statistics]).astype(float)

    def _completed(self, distribution: ResponseDistribution) -> np.ndarray:
        if distribution.columns:  # a vector is never censored
            return np.repeat(self.bound.response()[0][None], distribution.n_draws, axis=0)
        return replicate.completed(self.bound, distribution, self.rng)

    def pairs(self, size: int, statistics: Sequence[Statistic]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a count of data sets, with an array of the data and the simulated data, by those, by statistics."""
        for count in replicate.in_parts(size, len(self.bound.table)):
            values = self.draws[self.rng.choice(len(self.draws), count, replace=count > len(self.draws))]
            drawn = self.distribution.with_values(values)
            both = self._completed(drawn), replicate.simulate(drawn, count, self.rng)
            yield count, np.array([self._statistics(y, values, statistics) for y in both])


class ParametricBootstrap(Simulator):
    """An estimate simulates new groups, is refitted to each data set, and judges it at the modes of its own effects."""

    uses_priors = False
    makes_new_series = True

    def __init__(self, fit: Estimate, seed: int) -> None:
        super().__init__(fit, seed, fit._draws)
        self.n_estimated, self.censors = fit.n_params, self._has_times_to_events()
        self.source = for_groups(
            self.bound, "marginal" if fit.n_params or fit._bound.plan.serial else "conditional"
        ).distribution(fit._draws)
        self.problem = make_problem(self.bound, target_of(fit)) if fit.n_params else None
        self.start = self.draws if fit.stderr.notna().all() else None

    def _has_times_to_events(self) -> bool:
        """Tell whether simulated data can be censored on the right as the data was. If not, rows are filled in."""
        model, (low, high) = self.bound.model, coded_response(self.bound)
        if high is None or self.bound.discrete or self.distribution.has_atom or getattr(model, "truncate", None):
            return False
        return bool(np.isfinite(low).all() and np.isinf(high[low < high]).all() and (low == high).any())

    def _after_refits(self, y: np.ndarray, statistics: Sequence[Statistic]) -> np.ndarray:
        """Estimate the parameters afresh for each data set, as they were for the data."""
        responses = [replicate.censored_like(self.bound, own, self.rng) if self.censors else (own, None) for own in y]
        y, high = np.array([low for low, _ in responses]), np.array([high for _, high in responses])
        if self.problem is None:
            return self._statistics(
                y, np.repeat(self.draws, len(y), axis=0), statistics, high if self.censors else None
            )
        fits = replicate.refitted(self.problem, responses, self.start)
        pairs = [(problem.bound, problem.constrain(optimum.u[None])) for problem, optimum in filter(None, fits)]
        values = [bound.builder.with_latent(bound, own)[1][0] for bound, own in pairs]
        if not values:
            return np.empty((0, len(statistics)))
        kept = [own is not None for own in fits]
        return self._statistics(y[kept], np.array(values), statistics, high[kept] if self.censors else None)

    def _of_data(self, statistics: Sequence[Statistic]) -> np.ndarray:
        if self.censors:
            low, high = self.bound.response()
            return self._statistics(low[None], self.draws, statistics, np.atleast_2d(high))
        y = self._completed(self.distribution)
        if coded_response(self.bound)[1] is not None and len(refitted := self._after_refits(y, statistics)):
            return refitted
        return self._statistics(y, self.draws, statistics)

    def pairs(self, size: int, statistics: Sequence[Statistic]) -> Iterator[tuple[int, np.ndarray]]:
        of_data = self._of_data(statistics)
        for count in replicate.in_parts(size, len(self.bound.table)):
            simulated = self._after_refits(replicate.simulate(self.source, count, self.rng), statistics)
            yield count, np.array(np.broadcast_arrays(of_data, simulated))


@singledispatch
def simulator_of(fit: ModelFit, seed: int) -> Simulator:
    """Choose how to check a fit."""
    return Simulator(fit, seed, parameter_draws(fit, POSTERIOR_DRAWS, seed))


simulator_of.register(Estimate, ParametricBootstrap)
