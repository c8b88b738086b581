"""Add a spec's parameters, with their priors, to a PyMC model."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from modinf_pymc._backend.spec import structure as parts
from modinf_pymc._backend.spec.starts import moved_inside
from modinf_pymc._backend.spec.structure import Formulation, Positions, PriorForm, Span
from modinf_pymc._backend.spec.transforms import Increasing, ToCorrelations, lkj_log_density, wishart_log_density
from modinf_pymc._data.design import Design
from modinf_pymc._data.layout import variable_name
from modinf_pymc._data.rows import Key
from modinf_pymc._families._correlations import order_of
from modinf_pymc._families._ops import Array, tensor_ops
from modinf_pymc._families._pymc import new_variable
from modinf_pymc._spec.distributions import PRIORS
from modinf_pymc._terms._series import Windows, coefficients_of, given_past, partial_autocorrelations

MAX_NAMED = 32  # a fit holds more numbers in one labelled vector: PyMC's time grows with the square of its variables
SMALLEST_SHARE = 1e-300
BELOW_ONE = 1 - 1e-14  # keeps a matrix of correlations that have rounded to 1 positive definite


@cache
def _flat_operation() -> Any:
    """Define a flat distribution that has an argument."""
    return pm.CustomDist.dist(pt.dscalar(), logp=lambda x, _: pt.zeros_like(x), class_name="BoundedFlat").owner.op


class Variables:
    """Adds every block to the model whose context is open. With `frozen`, priors' numbers are constants, not data."""

    def __init__(self, design: Design, formulation: Formulation, *, frozen: bool) -> None:
        self.model, self._design, self._formulation, self._frozen = pm.modelcontext(None), design, formulation, frozen
        self._names = list(design.layout.index)
        self._reserved = {variable_name(name) for name in [*self._names, *design.layout.variables]}
        self.data: dict[Key, Array] = {}
        self.coordinates: dict[parts.Whitened | parts.Cuts, Array] = {}
        self._vectors: dict[int, tuple[Array, int]] = {}  # by position: a vector that holds the number, and where
        self._inverses: list[Callable[[Array], Array]] = []  # for each free variable, from the full vector of values
        self._factors: dict[int, tuple[Array, Callable[[Array], Array]]] = {}  # by group term, with their inverses
        for block in formulation.structure.blocks:
            self._adders[type(block)](block)
        size = formulation.structure.size
        self.values = pt.specify_shape(self.take(range(size)), size)  # those that results report

    def unused(self, name: str) -> str:
        """Give a name for a variable that is no parameter, which PyMC takes and no parameter has."""
        name = variable_name(name).strip(":") or "_"
        while name in self._reserved or name in self.model.named_vars or name in self.model.coords:
            name += "_"
        return name

    def _label(self, name: str) -> str:
        label = variable_name(name)
        return self.unused(label) if label != label.strip(":") or label in self.model.named_vars else label

    def _vector_label(self, positions: Positions) -> tuple[str, str]:
        """Give the name of the variable that these numbers make up, and of its dimension."""
        first = self._names[positions[0]]
        name, variable = next((k, v) for k, v in self._design.layout.variables.items() if v.names[0] == first)
        ((dim, labels),) = variable.coords
        if self.model.coords.get(dim := variable_name(dim)) != labels:
            self.model.add_coord(dim := self.unused(dim), labels)
        return self._label(name), dim

    def input(self, key: Key) -> Array:
        """Give one of the inputs, as `pm.Data`."""
        if key not in self.data:
            is_rows = key in self._formulation.rows
            value = (self._formulation.rows if is_rows else self._formulation.constants)[key]
            shape = (None, *value.shape[1:]) if is_rows else value.shape
            name = self.unused(key.kind if key.owner is None else f"{key.kind} {key.owner}")
            is_design = is_rows and value.ndim == 2  # PyMC would copy it, which takes longer than a gradient
            self.data[key] = pm.Data(name, value[:1] if is_design else value, shape=shape, borrow=True)
            if is_design:
                self.data[key].set_value(value, borrow=True)
        return self.data[key]

    def __getitem__(self, key: int | Span) -> Array:
        """Give a number by its position, or constants by their span."""
        if not isinstance(key, Span):
            vector, place = self._vectors[key]
            return vector[place]
        index = key.start if key.stop == key.start + 1 else slice(*key)
        if self._frozen:
            return pt.as_tensor_variable(self._formulation.constants[parts.CONSTANTS][index])
        return self.input(parts.CONSTANTS)[index]

    def take(self, positions: Sequence[int]) -> Array:
        """Give numbers as a vector."""
        places, pieces = [self._vectors[position] for position in positions], []
        for (vector, offset), group in itertools.groupby(enumerate(places), lambda e: (e[1][0], e[1][1] - e[0])):
            run = [i + offset for i, _ in group]
            pieces.append(vector if len(run) == vector.type.shape[0] else vector[run[0] : run[-1] + 1])
        return pt.concatenate(pieces) if pieces else pt.zeros(0, "float64")

    def _keep(self, positions: Sequence[int], vector: Array) -> None:
        vector = pt.specify_shape(pt.atleast_1d(vector), len(positions))
        self._vectors |= {position: (vector, place) for place, position in enumerate(positions)}

    def _name_each(self, positions: Positions) -> None:
        names = [self._names[position] for position in positions]
        if len(names) <= MAX_NAMED or self._frozen:
            for name, position in zip(names, positions, strict=True):
                pm.Deterministic(self._label(name), self[position])
        else:
            self.model.add_coord(dim := self.unused(f"names from {names[0]}"), names)
            pm.Deterministic(self.unused(f"values from {names[0]}"), self.take(positions), dims=dim)

    def free_values(self, values: Array) -> list[Array]:
        """Give the value of each free variable, from a vector of reported values."""
        fixed = range(self._formulation.structure.size, len(self._names))
        full = pt.concatenate([values, self.take(fixed)]) if fixed else values
        return [inverse(full) for inverse in self._inverses]

    @cached_property
    def _adders(self) -> dict[type, Callable[[Any], None]]:
        return {
            parts.Fixed: lambda block: self._keep(block.positions, self[block.values]),
            parts.Whitened: self._add_whitened,
            parts.WhitenedPrior: self._add_whitened_prior,
            parts.Kernel: self._add_kernel,
            parts.Wishart: self._add_wishart,
            parts.Cuts: self._add_cuts,
            parts.ColumnCorrelations: self._add_column_correlations,
            parts.Number: self._add_number,
            parts.Derived: self._add_derived,
            parts.Shares: self._add_shares,
            parts.Correlations: self._add_correlations,
            parts.GroupEffects: self._add_effects,
            parts.Stationary: self._add_stationary,
            parts.Series: self._add_series,
        }

    def centred(self, block: parts.Whitened | parts.Cuts) -> Array:
        """Give whitened numbers less their origin, with all their digits."""
        if isinstance(block, parts.Cuts):
            return self.coordinates[block]
        basis, z = self.input(Key("basis", block.positions[0])), self.coordinates[block]
        return basis[0] * z if len(block.positions) == 1 else basis @ z

    def _add_whitened(self, block: parts.Whitened) -> None:
        positions, name = block.positions, self._names[block.positions[0]]
        origin, inverse = (self.input(Key(kind, positions[0])) for kind in ("origin", "inverse"))
        self.coordinates[block] = pm.Flat(self.unused(f"whitened from {name}"), shape=len(positions))
        self._inverses.append(lambda full: inverse @ (full[list(positions)] - origin))
        self._keep(positions, origin + self.centred(block))
        self._name_each(positions)

    def _arguments(self, prior: PriorForm) -> dict[str, Array]:
        lookup: Any = self
        return {name: value.evaluate(lookup, tensor_ops()) for name, value in prior.arguments}

    def _log_prior(self, prior: PriorForm, x: Array) -> Array:
        arguments = self._arguments(prior)
        if prior.distribution == "Laplace":  # as in the family, the kink is standardised
            return -abs((x - arguments["mu"]) / arguments["b"]) - pt.log(2 * arguments["b"])
        return pm.logp(getattr(pm, prior.distribution).dist(**arguments), x, warn_rvs=False)

    def _add_whitened_prior(self, block: parts.WhitenedPrior) -> None:
        density = self._log_prior(block.prior, self.take(block.positions))
        pm.Potential(self.unused(f"prior from {self._names[block.positions[0]]}"), density)

    def _add_kernel(self, block: parts.Kernel) -> None:
        lookup: Any = self
        density = block.density.evaluate(lookup, tensor_ops())
        name = self.unused(f"log density of {self._names[block.position]}")
        pm.Potential(name, pt.where(pt.isnan(density), -np.inf, density))

    def _add_wishart(self, block: parts.Wishart) -> None:
        spreads, correlations = self.take(block.spreads), self.take(block.correlations)
        density = wishart_log_density(
            spreads, correlations, len(block.spreads), self[block.nu], self[block.inverse_scale]
        )
        pm.Potential(self.unused("prior of the precision"), density)

    def _interval(self, block: parts.Number, ends: tuple[parts.Bound, parts.Bound]) -> Any:
        constants = [end.constant and self[end.constant] for end in ends]
        names = list(PRIORS[block.prior.distribution].arguments) if block.prior else []

        def bounds(*inputs: Array) -> list[Array]:
            # A bound that reads other parameters must come from the variable's own inputs, which end in its arguments.
            found = []
            for end, constant, tighter in zip(ends, constants, (pt.maximum, pt.minimum), strict=True):
                if end.argument is None:
                    found.append(constant)
                else:
                    moving = inputs[names.index(end.argument) - len(names)]
                    found.append(moving if constant is None else tighter(constant, moving))
            return found

        return transforms.Interval(bounds_fn=bounds)

    def _variable(self, block: parts.Number, **options: Any) -> Array:
        label = self._label(self._names[block.position])
        if block.prior is None and block.transform == "logodds" and self._frozen:  # it starts inside its range
            return pm.Uniform(label, **options)
        if block.prior is None:
            return (pm.HalfFlat if block.transform == "log" else pm.Flat)(label, **options)
        return getattr(pm, block.prior.distribution)(label, **self._arguments(block.prior), **options)

    def _bounded_variable(self, block: parts.Number, ends: tuple[parts.Bound, parts.Bound]) -> Array:
        name, transform = self._names[block.position], self._interval(block, ends)
        if self._frozen:  # start where the likelihood is not 0
            bounds = self._design.constant_bounds(name, self._design.priors[name])
            start = moved_inside(self._design.guesses.values.get(name, 0.0), *bounds)
            return self._variable(block, default_transform=transform, initval=start)
        # PyMC lets a transform read only such data as its variable depends on.
        nothing = 0 * self.input(parts.CONSTANTS).sum()
        if block.prior is None:
            variable = new_variable(_flat_operation(), nothing)
        else:
            arguments = {key: value + nothing for key, value in self._arguments(block.prior).items()}
            variable = getattr(pm, block.prior.distribution).dist(**arguments)
        return self.model.register_rv(variable, self._label(name), default_transform=transform)

    def _add_number(self, block: parts.Number) -> None:
        if isinstance(block.transform, tuple):
            variable = self._bounded_variable(block, block.transform)
        elif block.transform == "default":
            variable = self._variable(block)
        else:
            variable = self._variable(block, default_transform=getattr(transforms, block.transform))
        self._inverses.append(lambda full: full[block.position])
        self._keep([block.position], variable)

    def _add_derived(self, block: parts.Derived) -> None:
        self._keep([block.position], self[block.source] ** block.power)
        self._name_each((block.position,))

    def _add_shares(self, block: parts.Shares) -> None:
        (name, dim), size = self._vector_label(block.positions), len(block.positions)
        if size == 1:
            self._keep(block.positions, pm.Deterministic(name, pt.ones(1, "float64"), dims=dim))
            return
        if block.concentration is None:
            shares = pm.Flat(name, shape=size, dims=dim, default_transform=transforms.simplex)
        else:
            shares = pm.Dirichlet(name, self[block.concentration], shape=size, dims=dim)
        self._inverses.append(lambda full: pt.maximum(full[list(block.positions)], SMALLEST_SHARE))
        self._keep(block.positions, shares)

    def _add_cuts(self, block: parts.Cuts) -> None:
        (name, dim), size = self._vector_label(block.positions), len(block.positions)
        options = {"shape": size, "dims": dim, "default_transform": Increasing(size, block.anchor)}
        if self._frozen:
            options["initval"] = np.arange(size) - (size - 1) / 2
        prior = block.prior and getattr(pm, block.prior.distribution)
        arguments = self._arguments(block.prior) if block.prior else {}
        if block.slopes:
            means = self.input(parts.COLUMN_MEANS)
            self.coordinates[block] = pm.Flat(self.unused(f"centred {name}"), **options)
            cuts = pm.Deterministic(name, self.coordinates[block] + means @ self.take(block.slopes), dims=dim)
            self._inverses.append(lambda full: full[list(block.positions)] - means @ full[list(block.slopes)])
            if block.prior:
                pm.Potential(self.unused(f"prior of {name}"), self._log_prior(block.prior, cuts))
        else:
            cuts = (prior or pm.Flat)(name, **arguments, **options)
            self._inverses.append(lambda full: full[list(block.positions)])
        # Only one of their orders is allowed, and it takes all the probability. That constant serves evidence alone.
        if block.prior and not self._frozen:
            pm.Potential(self.unused(f"order of {name}"), pt.as_tensor(np.float64(math.lgamma(size + 1))))
        self._keep(block.positions, cuts)

    def _add_correlations(self, block: parts.Correlations) -> None:
        i, j = np.triu_indices(block.order, 1)
        places = np.zeros((block.order, block.order), int)
        places[i, j] = places[j, i] = block.positions

        def inverse(full: Array) -> Array:
            return pt.linalg.cholesky(pt.where(np.eye(block.order, dtype=bool), 1.0, BELOW_ONE * full[places]))

        name = self.unused(f"{self._names[block.positions[0]]}_cholesky")
        factor = pm.LKJCorr(name, n=block.order, eta=self[block.eta])
        self._factors[block.group] = factor, inverse
        self._inverses.append(inverse)
        self._keep(block.positions, (factor @ factor.T)[i, j])
        self._name_each(block.positions)

    def _add_column_correlations(self, block: parts.ColumnCorrelations) -> None:
        first, size = self._names[block.positions[0]], len(block.positions)
        transform = ToCorrelations(order_of(size))
        correlations = pm.Flat(self.unused(f"correlations from {first}"), shape=size, default_transform=transform)
        if block.eta is not None:
            density = lkj_log_density(correlations, order_of(size), self[block.eta])
            pm.Potential(self.unused(f"prior from {first}"), density)
        self._inverses.append(lambda full: full[list(block.positions)])
        self._keep(block.positions, correlations)

    def _add_effects(self, block: parts.GroupEffects) -> None:
        factor, inverse_factor = self._factors.get(block.group, (None, None))

        def standardised(full: Array) -> Array:
            scaled = full[np.array(block.columns)] / full[list(block.sds)][:, None]
            if inverse_factor is None:
                return scaled
            return pt.linalg.solve_triangular(inverse_factor(full), scaled, lower=True, check_finite=False)

        raw = []
        for c, (positions, sd) in enumerate(zip(block.columns, block.sds, strict=True)):
            name, dim = self._vector_label(positions)
            raw.append(pm.Normal(self.unused(f"{name}_raw"), shape=len(positions), dims=dim))
            self._inverses.append(lambda full, c=c: standardised(full)[c])  # type: ignore[misc]
            mixed = raw[c] if factor is None else sum(factor[c, k] * z for k, z in enumerate(raw))
            self._keep(positions, pm.Deterministic(name, self[sd] * mixed, dims=dim))

    def _add_stationary(self, block: parts.Stationary) -> None:
        (name, dim), label = self._vector_label(block.positions), self.unused("partial autocorrelations")
        if block.prior is None:
            partial = pm.Flat(label, shape=len(block.positions), default_transform=transforms.Interval(-1, 1))
        else:
            partial = getattr(pm, block.prior.distribution)(
                label, **self._arguments(block.prior), shape=len(block.positions)
            )
        self._inverses.append(lambda full: partial_autocorrelations(full[list(block.positions)], tensor_ops()))
        partial = pt.specify_shape(partial, len(block.positions))
        self._keep(block.positions, pm.Deterministic(name, coefficients_of(partial, tensor_ops()), dims=dim))

    def given_past(self, coefficients: Positions, values: Array) -> tuple[Array, Array]:
        """Give the mean and the variance of each of a standardised series' `values`, given the earlier ones."""
        windows = Windows(*map(self.input, parts.WINDOWS))
        return given_past(pt.specify_shape(self.take(coefficients), len(coefficients)), windows, values, tensor_ops())

    def series_log_density(self, coefficients: Positions, values: Array) -> Array:
        """Give the log density of each of those values, given the earlier ones."""
        mean, variance = self.given_past(coefficients, values)
        return -(pt.sqr(values - mean) / variance + pt.log(2 * np.pi * variance)) / 2

    def _add_series(self, block: parts.Series) -> None:
        """The potential turns independent normal variables, which PyMC can draw, into the series."""
        name, dim = self._vector_label(block.positions)
        raw = pm.Normal(self.unused(f"{name}_raw"), shape=len(block.positions), dims=dim)
        white = -(pt.sqr(raw) + math.log(2 * math.pi)) / 2
        pm.Potential(self.unused("autoregression"), self.series_log_density(block.coefficients, raw) - white)
        self._inverses.append(lambda full: full[list(block.positions)] / full[block.sd])
        self._keep(block.positions, pm.Deterministic(name, self[block.sd] * raw, dims=dim))
