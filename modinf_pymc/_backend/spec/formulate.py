"""Describe a design as a structure and its inputs: on the user's scale, or whitened for a fit."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from modinf_pymc._backend.graph import OBSERVED
from modinf_pymc._backend.spec import structure as parts
from modinf_pymc._backend.spec.structure import Argument, Block, Formulation, PriorForm, Span, Structure, Summand
from modinf_pymc._backend.spec.sufficient import summed_rows
from modinf_pymc._backend.spec.whitening import Whitening
from modinf_pymc._data.components import average_row, exchangeable
from modinf_pymc._data.design import Design
from modinf_pymc._data.layout import NO_GROUP
from modinf_pymc._data.rows import Key, Rows, keys_of
from modinf_pymc._families import Family, Parameter
from modinf_pymc._families._correlations import order_of
from modinf_pymc._families._ops import Array
from modinf_pymc._families.wrappers._weighted import Weighted
from modinf_pymc._spec.expression import Expression
from modinf_pymc._spec.prior import Prior
from modinf_pymc._terms.autoregression import AutoregressionTerm
from modinf_pymc._terms.fixed import FixedTerm

_NATURAL = {(0, math.inf): "log", (0, 1): "logodds", (-math.inf, math.inf): "default"}


def _closed_arguments(prior: Prior) -> Iterator[tuple[str, Expression]]:
    """Yield a prior's arguments, but for an infinite bound, which PyMC wants left out."""
    for name, value in prior.arguments:
        if value.names or not np.isinf(value.evaluate({})).any():
            yield name, value


def _outline(prior: Prior) -> tuple[object, ...]:
    """Give what two priors must share to be one distribution over a vector: all but their constant arguments."""
    return prior.distribution, *((name, value if value.names else None) for name, value in _closed_arguments(prior))


def state_windows(term: AutoregressionTerm) -> dict[Key, np.ndarray]:
    """Give the inputs that the density of a latent series reads."""
    return dict(zip(parts.WINDOWS, term.past.windows(term.series, term.time), strict=True))


class _Formulator:
    """`priors` is empty for a model with flat ones. `within_data` keeps parameters where every row is possible."""

    def __init__(
        self, design: Design, priors: Mapping[str, Prior], whitening: Whitening | None, *, within_data: bool
    ) -> None:
        self.design, self.layout, self.priors = design, design.layout, priors
        self.whitening, self.within_data = whitening, within_data
        self.numbers: list[float] = []
        self.constants: dict[Key, np.ndarray] = {}
        self.whitened: dict[str, parts.Whitened] = {}  # by the name of each of its numbers
        self.cuts: dict[str, parts.Cuts] = {}  # by the name of the parameter

    def span(self, values: Array) -> Span:
        start = len(self.numbers)
        self.numbers.extend(np.ravel(values))
        return Span(start, len(self.numbers))

    def lifted(self, expression: Expression) -> Expression:
        """Replace each constant part of an expression by its span, and each name by its position."""
        if not expression.names:
            return Expression("name", self.span(expression.evaluate({})))
        if expression.kind == "name":
            return Expression("name", self.layout.index[expression.value])
        return replace(expression, args=tuple(map(self.lifted, expression.args)))

    def prior_form(self, priors: list[Prior]) -> PriorForm:
        """Write priors with one outline as one distribution."""
        arguments = []
        for name, value in _closed_arguments(priors[0]):
            if value.names:
                arguments.append((name, self.lifted(value)))
            else:
                each = [dict(prior.arguments)[name].evaluate({}) for prior in priors]
                arguments.append((name, Expression("name", self.span(each))))
        return PriorForm(priors[0].distribution, tuple(arguments))

    def transform(self, name: str, prior: Prior | None) -> str | tuple[parts.Bound, parts.Bound]:
        bounds = self.design.constant_bounds(name, prior, within_data=self.within_data)
        moving: list[str | None] = [None, None]
        if prior is not None:
            ends = zip((prior.kind.low, prior.kind.high), prior.bounds(), strict=True)
            moving = [str(argument) if end.names else None for argument, end in ends]
        limited = self.within_data and self.layout.free[name].parameter in self.design.guesses.limits
        if self.whitening is None and prior and prior.proper and not limited:
            return "default"
        if not any(moving) and bounds in _NATURAL:
            return _NATURAL[bounds]
        low, high = (self.span(bound) if math.isfinite(bound) else None for bound in bounds)
        return parts.Bound(low, moving[0]), parts.Bound(high, moving[1])

    def free_blocks(self, name: str) -> Iterator[Block]:
        item, prior, index = self.layout.free[name], self.priors.get(name), self.layout.index
        if item.support == "simplex":
            yield parts.Shares(self.layout.positions(item.entries), self.span(prior.values()["a"]) if prior else None)
        elif item.kind == "serial" and item.entries:
            yield parts.Stationary(self.layout.positions(item.entries), self.prior_form([prior]) if prior else None)
        elif item.group == NO_GROUP and self.whitening is not None:
            span = self.span(prior.values()["eta"]) if prior else None
            yield parts.ColumnCorrelations(self.layout.positions(item.entries), span)
        elif item.support == "correlation":
            order, eta = order_of(len(item.entries)), prior.values()["eta"] if prior else 1.0
            yield parts.Correlations(self.layout.positions(item.entries), item.group, order, self.span(eta))
        else:
            form = self.prior_form([prior]) if prior and prior.proper else None
            yield parts.Number(index[name], form, self.transform(name, prior))
            for derived, (source, power) in self.layout.derived.items():
                if source == name:
                    yield parts.Derived(index[derived], index[name], power)

    def whitened_blocks(self) -> Iterator[Block]:
        assert self.whitening is not None
        for names, arrays in self.whitening.maps:
            block = parts.Whitened(self.layout.positions(names))
            self.constants |= {Key(kind, block.positions[0]): array for kind, array in arrays.items()}
            self.whitened |= dict.fromkeys(names, block)
            yield block

    def cut_blocks(self) -> Iterator[Block]:
        for name, item in self.layout.free.items():
            if item.support == "ordered":
                prior, centred = self.priors.get(name), self.whitening.centred if self.whitening else {}
                form = self.prior_form([prior]) if prior and prior.proper else None
                anchor = self.whitening.anchor if self.whitening else 0
                self.cuts[name] = parts.Cuts(
                    self.layout.positions(item.entries), form, anchor, self.layout.positions(list(centred))
                )
                if centred:
                    self.constants[parts.COLUMN_MEANS] = np.array(list(centred.values()))
                yield self.cuts[name]

    def whitened_priors(self) -> Iterator[Block]:
        """Yield one block for each run of neighbouring numbers whose priors differ only in their constants."""
        names = [name for name in self.whitened if name in self.priors and self.priors[name].proper]
        for _, group in itertools.groupby(names, lambda name: _outline(self.priors[name])):
            run = list(group)
            yield parts.WhitenedPrior(self.layout.positions(run), self.prior_form([self.priors[name] for name in run]))

    def blocks(self) -> Iterator[Block]:
        if fixed := self.layout.fixed:
            yield parts.Fixed(self.layout.positions(list(fixed)), self.span(list(fixed.values())))
        if self.whitening is not None:
            yield from self.whitened_blocks()
        yield from self.cut_blocks()
        for name in self.priors or self.layout.free:
            if name not in self.whitened and name not in self.cuts:
                yield from self.free_blocks(name)
        yield from self.whitened_priors()
        for name, prior in self.priors.items():
            if prior.is_kernel:
                yield parts.Kernel(self.layout.index[name], self.lifted(prior.arguments[0][1]))
            if prior.joint and (entries := self.layout.free[name].entries):
                spreads = self.layout.positions(
                    [own for own, item in self.priors.items() if item.joint and own != name]
                )
                nu, scale = prior.joint.values().values()
                yield parts.Wishart(
                    spreads, self.layout.positions(entries), self.span(nu), self.span(np.linalg.inv(scale))
                )
        yield from self.latent_blocks()

    def latent_blocks(self) -> Iterator[Block]:
        positions, serial = self.layout.positions, self.design.encoder.learnt.serial
        for i, own in enumerate(self.layout.latent):
            if own.kind != "series":
                yield parts.GroupEffects(tuple(map(positions, own.names)), i, positions(own.sds))
            elif serial:
                self.constants |= state_windows(serial)
                yield parts.Series(positions(own.names[0]), positions(own.sds)[0], positions(serial.coefficients))

    def vector(self, names: tuple[str, ...] | str, j: int) -> parts.Positions | Argument:
        """Give some numbers, or the predictor of that name."""
        return (
            self.argument(self.design.plan.parameter(names), j)
            if isinstance(names, str)
            else self.layout.positions(names)
        )

    def summands(self, name: str, j: int, raw: parts.Positions, whitened: parts.Whitened | None) -> Iterator[Summand]:
        """Yield the terms of a predictor. A fit splits the fixed effects into `whitened` and `raw` ones."""
        for term, vectors in self.layout.terms.items():
            if term.parameter != name or (term is self.design.encoder.learnt.serial and not term.is_latent):
                continue
            if not isinstance(term, FixedTerm):
                yield Summand(term.contribution, keys_of(term), tuple(self.vector(own, j) for own in vectors))
                continue
            if whitened:
                yield Summand(term.contribution, (Key("whitened", (name, j)),), (whitened,))
            if raw:
                yield Summand(term.contribution, (Key("raw", (name, j)),) if self.whitening else keys_of(term), (raw,))

    def argument(self, item: Parameter, j: int) -> Argument:
        names, predictor = self.layout.slots[j][item.name], self.design.plan.predictors.get(item.name)
        whitened = next((self.whitened[name] for name in names if name in self.whitened), None)
        raw = self.layout.positions([name for name in names if name not in self.whitened])
        if item.name in self.cuts and self.cuts[item.name].slopes:
            return Argument(item.name, (), self.cuts[item.name], is_vector=True)
        if predictor is None:
            return Argument(item.name, raw, whitened, is_vector=item.is_vector)
        summands = tuple(self.summands(item.name, j, raw, whitened))
        link_bounds = self.design.plan.link_bounds.get(item.name)
        return Argument(item.name, link=predictor.link, summands=summands, link_bounds=link_bounds)

    def formulation(
        self, family: Family, rows: dict[Key, np.ndarray], *, ordered: bool, serial: Rows | None
    ) -> Formulation:
        """With `serial`, each of those rows is given the earlier ones, where the residuals have an autoregression."""
        plan, blocks = self.design.plan, tuple(self.blocks())
        components = tuple(tuple(self.argument(item, j) for item in plan.parameters) for j in range(plan.components))
        shares = self.layout.positions(self.layout.shares)
        if ordered:
            self.constants[Key("average row")] = average_row(self.design)
        self.constants[parts.CONSTANTS] = np.array(self.numbers, dtype=float)
        structure = Structure(family, len(self.layout.names), blocks, components, shares, ordered)
        if serial and (term := self.design.encoder.learnt.serial) and term.of_residuals:
            series, time = serial.serial("series"), serial.serial("time")
            previous, pattern, *shared = zip(
                parts.WINDOWS, term.past_of(series, time).windows(series, time), strict=True
            )
            self.constants.update(shared)
            rows = rows | dict([previous, pattern])
            structure = structure._replace(serial=self.layout.positions(term.coefficients))
        return Formulation(structure, rows, self.constants)


def row_inputs(rows: Rows, event_shape: tuple[int, ...]) -> dict[Key, np.ndarray]:
    """Give rows as they are. Those without a response get a stand-in, which only tells their number."""
    response = {Key("response", name): array for name, array in rows.response.items()}
    return {OBSERVED: np.zeros((rows.n, *event_shape)), **response, **rows.arrays}


def on_user_scale(
    design: Design, rows: Rows, *, priors: bool, within_data: bool = False, serial: bool = False
) -> Formulation:
    """Describe the model of any `rows`, with one free variable for each number. Unless `serial`, each stands alone."""
    formulator = _Formulator(design, design.priors if priors else {}, None, within_data=within_data)
    inputs = row_inputs(rows, design.plan.family.event_shape)
    ordered = priors and not exchangeable(design)
    return formulator.formulation(design.plan.family, inputs, ordered=ordered, serial=rows if serial else None)


def whitened(design: Design, priors: Mapping[str, Prior], whitening: Whitening) -> Formulation:
    """Describe the model of the training rows for a fit: in whitened coordinates, and on as few rows as suffice."""
    formulator = _Formulator(design, priors, whitening, within_data=True)
    ordered = not exchangeable(design, priors=bool(priors))
    return formulator.formulation(
        Weighted(design.plan.family), summed_rows(design, whitening), ordered=ordered, serial=design.rows
    )
