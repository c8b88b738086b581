"""The distribution of rows under an estimate with group effects: at a known group's modes, or over new groups."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

import numpy as np
from scipy import special

from modinf_pymc._backend.mixed.designs import grouped_parameters, is_linear_mixed
from modinf_pymc._backend.mixed.effects import GivenData
from modinf_pymc._backend.spec.new_rows import distribution_of_rows
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution, chunks, invert_cdf
from modinf_pymc._data.rows import Key, Rows
from modinf_pymc._families import Params
from modinf_pymc._families._ops import NUMPY, Array
from modinf_pymc.errors import SpecError

SETTLED = 1e-6  # the relative change from one rule to the next; the error of the finer one is far smaller
GAUSSIAN_SIZES = (7, 12, 21)  # odd and even in turn, or two rules would agree on any step near the middle
MAX_NODES, MAX_AXES = 50_000, 4
LINE_RADIUS, BALL_RADIUS = 12, 7  # in standard deviations; a log link moves the weight of a moment far out
NEAR = 2.0  # standard deviations within which a search for a quantile starts

type Method = Callable[[FamilyDistribution, np.ndarray, np.ndarray], np.ndarray]
type Rule = tuple[np.ndarray, np.ndarray]  # nodes by axes, and their standard normal weights


def _product(line: np.ndarray, weights: np.ndarray, axes: int) -> Rule:
    places = np.indices([len(line)] * axes).reshape(axes, -1).T
    return line[places], (weights / weights.sum())[places].prod(axis=1)


@cache
def _rules(axes: int) -> list[Rule]:
    """Give Gauss-Hermite rules, and then ever closer evenly spaced nodes.

    Those resolve a response that varies far less than the effects do, with fewer nodes than a Gaussian rule.
    """
    lines, radius = (
        [special.roots_hermitenorm(size) for size in GAUSSIAN_SIZES],
        LINE_RADIUS if axes == 1 else BALL_RADIUS,
    )
    for per_sd in 2 ** np.arange(1, 11):
        line = np.arange(-radius * per_sd, radius * per_sd + 1) / per_sd
        lines.append((line, np.exp(-(line**2) / 2)))
    return [_product(line, weights, axes) for line, weights in lines if len(line) ** axes <= MAX_NODES]


@dataclass(frozen=True)
class _OneDraw:
    """Rows at one draw, whose offsets hold the known effects. `spreads` are the others' by parameter, where not 0."""

    given: FamilyDistribution
    spreads: dict[str, np.ndarray]

    def at_nodes(self, method: Method, x: np.ndarray, index: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Evaluate a method with new effects at each node, which run along the first axis."""
        parts = []
        for part in chunks(len(index), len(nodes)):
            rows = self.given.rows.take(np.tile(index[part], len(nodes)))
            moved = {
                Key("offset", name): rows.get("offset", name) + np.outer(own, spread[index[part]]).ravel()
                for (name, spread), own in zip(self.spreads.items(), nodes.T, strict=True)
            }
            distribution = replace(self.given, rows=replace(rows, arrays={**rows.arrays, **moved}))
            found = method(distribution, np.concatenate([x[part]] * len(nodes)), np.arange(rows.n))[0]
            parts.append(found.reshape(len(nodes), len(part), *found.shape[1:]))
        return np.concatenate(parts, axis=1)

    def _by_rule(self, method: Method, x: np.ndarray, index: np.ndarray, rule: Rule, log: bool) -> np.ndarray:
        (nodes, weights), parts = rule, []
        for part in chunks(len(index), len(nodes)):
            terms = np.moveaxis(self.at_nodes(method, x[part], index[part], nodes), 0, -1)
            parts.append(special.logsumexp(terms, axis=-1, b=weights) if log else terms @ weights)
        return np.concatenate(parts)

    def average(self, method: Method, x: np.ndarray, index: np.ndarray, *, log: bool = False) -> np.ndarray:
        """Average a method over new effects, with ever closer nodes for the rows that have not settled."""
        if not self.spreads or not len(index):
            return method(self.given, x, index)[0]
        (first, *rules), left = _rules(len(self.spreads)), np.arange(len(index))
        found = self._by_rule(method, x, index, first, log)
        for rule in rules:
            finer = self._by_rule(method, x[left], index[left], rule, log)
            moved = np.abs(finer - found[left]) > SETTLED * (1 if log else np.abs(finer) + 1e-9)
            found[left] = finer
            left = left[moved.reshape(len(left), -1).any(axis=1)]
            if not len(left):
                break
        return found

    def bracket(self, q: np.ndarray, index: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the range of the quantiles of groups whose effects lie within `radius` standard deviations."""
        nodes = _product(np.linspace(-radius, radius, 5), np.ones(5), len(self.spreads))[0]
        ends = self.at_nodes(lambda own, q, rows: own.quantile(q, rows), q, index, nodes)
        return np.fmin.reduce(ends), np.fmax.reduce(ends)

    def quantile(self, q: np.ndarray, index: np.ndarray) -> np.ndarray:
        if not self.spreads:
            return self.given.quantile(q, index)[0]
        low, high = self.bracket(q, index, BALL_RADIUS)
        return invert_cdf(
            lambda x: self.average(FamilyDistribution.cdf, x, index), q, low, high, discrete=self.given.discrete
        )


def _mean(distribution: FamilyDistribution, _: np.ndarray, index: np.ndarray) -> np.ndarray:
    return distribution.mean(index)


def _mean_square(distribution: FamilyDistribution, centre: np.ndarray, index: np.ndarray) -> np.ndarray:
    variance = distribution.variance(index)
    return np.where(np.isinf(variance), np.inf, variance + (distribution.mean(index) - centre) ** 2)


def _observed(distribution: FamilyDistribution, _: np.ndarray, index: np.ndarray) -> np.ndarray:
    return distribution.observed(index)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedDistribution(FamilyDistribution):
    """Its `parameters` are those of the distribution `without_effects`. A level past the known ones is a new group.

    `design` has the marginal layout. A smooth is at its mode, and a series is given the data.
    """

    without_effects: FamilyDistribution
    design: Design
    given_data: GivenData

    @cached_property
    def _known(self) -> list[np.ndarray]:
        """For each term, mark the rows that have an effect of a known group."""
        return [
            (self.rows.get("level", i) < len(own.levels)) & self.rows.get("group matrix", i).any(axis=1)
            for i, own in enumerate(self.design.encoder.groupings)
        ]

    @cached_property
    def _effects(self) -> list[np.ndarray]:
        if any(known.any() for known in self._known) or self.design.plan.has_smooths or self._has_past:
            return self.given_data.modes(self.values)
        shapes = [(self.n_draws, len(own.names[0]), len(own.names)) for own in self.given_data.design.layout.latent]
        return [np.broadcast_to(0.0, shape) for shape in shapes]

    @cached_property
    def _has_past(self) -> bool:
        """Whether any row is of a known series."""
        term = self.design.encoder.learnt.serial
        return term is not None and bool((self.rows.serial("series") < term.n_series).any())

    def _of_processes(self, values: np.ndarray, effects: list[np.ndarray]) -> Iterator[tuple[str, Array, Array]]:
        """Yield the predictor, the mean and the variance of each smooth, and of any latent series."""
        layout, learnt = self.given_data.design.layout, self.design.encoder.learnt
        vectors = {prior.names[0]: own[:, 0] for prior, own in zip(layout.latent, effects, strict=True)}
        for term in learnt.smooths:
            own = [vectors[names] for names in layout.terms[term]]
            yield term.parameter, term.contribution([self.rows.get("smooth", term.owner)], own, NUMPY), 0.0
        if learnt.serial and learnt.serial.is_latent:
            yield learnt.serial.parameter, *self.given_data.series_at(values, effects[-1][:, 0], self.rows)

    def _after_past(self, joint: np.ndarray, values: np.ndarray, rows: Rows) -> Params:
        return self.given_data.residuals.given_past(joint, rows, self.parameters(values, rows))

    def _one_draw(self, draw: int) -> _OneDraw:
        values, effects = self.values[draw], [own[draw] for own in self._effects]
        rows, layout, arrays = self.rows, self.design.layout, dict(self.rows.arrays)
        variances = {name: np.zeros(rows.n) for name in grouped_parameters(self.design.plan)}
        for i, (group, known, own) in enumerate(zip(layout.effects, self._known, effects, strict=False)):
            matrix, offset = rows.get("group matrix", i), Key("offset", group.parameter)
            arrays[offset] = arrays[offset] + known * (matrix * own[known * rows.get("level", i)]).sum(axis=1)
            loadings = matrix @ group.covariance_factor(layout.getter(values))
            variances[group.parameter] += ~known * (loadings**2).sum(axis=1)
        for name, mean, variance in self._of_processes(values, effects):
            arrays[Key("offset", name)] = arrays[Key("offset", name)] + mean
            variances[name] += variance
        spreads = {name: np.sqrt(variance) for name, variance in variances.items() if variance.any()}
        given = replace(self.without_effects, values=values[None], rows=replace(rows, arrays=arrays))
        if self.design.plan.serial and self.design.plan.serial.of_residuals:
            joint = self.given_data.joint_values(values[None], [own[None] for own in effects])
            given = replace(given, parameters=partial(self._after_past, joint), log_likelihood=None)
        if spreads and is_linear_mixed(self.design.plan):
            arrays = arrays | {Key("spread", name): spread for name, spread in spreads.items()}
            widened = partial(self._widened, given.parameters)
            given = replace(given, rows=replace(rows, arrays=arrays), parameters=widened, log_likelihood=None)
            return _OneDraw(given, {})
        if len(spreads) > MAX_AXES:
            raise SpecError(f"An estimate averages over new groups in at most {MAX_AXES} formulas. Use sample.")
        return _OneDraw(given, spreads)

    def _widened(self, parameters: Callable[..., Params], values: np.ndarray, rows: Rows) -> Params:
        """A normal response about a normal effect is normal. The columns of a vector keep their covariances."""
        p, kept = dict(parameters(values, rows)), []
        for suffix in [f"[{column}]" for column in self.design.plan.family.columns] or [""]:
            wider = np.hypot(p[f"sigma{suffix}"], rows.get("spread", f"mu{suffix}", np.zeros(rows.n)))
            kept.append(p[f"sigma{suffix}"] / wider)
            p[f"sigma{suffix}"] = wider
        if "cor" in p:
            p["cor"] = p["cor"] * np.stack([a * b for a, b in itertools.combinations(kept, 2)], axis=-1)
        return p

    def margin(self, column: int) -> Self:
        return replace(super().margin(column), without_effects=self.without_effects.margin(column))

    @cached_property
    def _only_draw(self) -> _OneDraw:
        return self._one_draw(0)

    def _draws(self, x: Array, index: np.ndarray) -> Iterator[tuple[_OneDraw, np.ndarray]]:
        """Yield each draw, with its own value for each position."""
        draws = [self._only_draw] if self.n_draws == 1 else map(self._one_draw, range(self.n_draws))
        event = (len(self.columns),) if self.columns else ()
        return zip(draws, np.broadcast_to(x, (self.n_draws, len(index), *event)), strict=True)

    def _average(self, method: Method, x: Array, index: np.ndarray, *, log: bool = False) -> np.ndarray:
        return np.array([draw.average(method, own, index, log=log) for draw, own in self._draws(x, index)])

    @property
    def has_exact_brackets(self) -> bool:
        return self.n_draws == 1 and not self._only_draw.spreads

    def logpdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self._average(FamilyDistribution.logpdf, x, index, log=True)

    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self._average(FamilyDistribution.cdf, x, index)

    def sf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self._average(FamilyDistribution.sf, x, index)

    def mean(self, index: np.ndarray) -> np.ndarray:
        return self._average(_mean, 0.0, index)

    def variance(self, index: np.ndarray) -> np.ndarray:
        return self._average(_mean_square, self.mean(index), index)

    def observed(self, index: np.ndarray) -> np.ndarray:
        return self._average(_observed, 0.0, index, log=True)

    def quantile(self, q: Array, index: np.ndarray) -> np.ndarray:
        return np.array([draw.quantile(own, index) for draw, own in self._draws(q, index)])

    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draw, own = next(self._draws(q, index))
        return draw.bracket(own, index, NEAR) if draw.spreads else draw.given.bracket(q, index)

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The rows of one new group share its effects."""
        effects, seed = [own[picks] for own in self._effects], int(rng.integers(2**63))
        given = self.given_data
        if self._has_past and self.design.layout.processes and self.design.layout.processes[-1].kind == "series":
            effects[-1] = given.drawn_states(self.values, picks, rng)
        joint = distribution_of_rows(given.design, given.joint_values(self.values[picks], effects), self.rows, seed)
        return (joint.simulated() if self.simulates else joint).draw(np.arange(len(picks)), rng)
