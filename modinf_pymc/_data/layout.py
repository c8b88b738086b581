"""Name every number in a model, and record where each one acts."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._data.rows import Encoder
from modinf_pymc._families import Parameter
from modinf_pymc._families._ops import NUMPY
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc._spec.prior import Prior, listed_size
from modinf_pymc._spec.syntax import Names, plain
from modinf_pymc._terms import GaussianPrior, Term, TermParameter
from modinf_pymc._terms._series import partial_autocorrelations
from modinf_pymc._terms.groups import GroupTerm
from modinf_pymc.errors import DataError, SpecError, suggest

NO_GROUP = -1  # of the correlations between a response's columns


@dataclass(frozen=True)
class ParameterInfo:
    """A free number, or a vector with one prior."""

    support: str
    prior: Prior | None  # as the user gave it
    parameter: str  # the family's parameter that it belongs to
    kind: str = (
        "parameter"  # of the family, or ``intercept``, ``coefficient``, ``sd``, ``curve``, ``serial`` or ``term``
    )
    role: str = ""  # the family's word for it, or for an sd that is no group term's, ``smooth`` or ``series``
    column: int = 0  # for a coefficient or an sd, its column of the matrix
    component: int = 0
    group: int = 0
    entries: tuple[str, ...] = ()  # for a vector, the names of its numbers
    guess: TermParameter | None = None  # for a term's own


@dataclass(frozen=True)
class Variable:
    """Numbers that ArviZ shows as one variable, with the labels along each of its dimensions."""

    names: tuple[str, ...]
    coords: tuple[tuple[str, tuple[Any, ...]], ...] = ()


def variable_name(name: str) -> str:
    """Adapt a name for xarray and netCDF, which take no slash, and keep four names for themselves."""
    return f"{name}_" if name in ("chain", "draw", ".", "..") else name.replace("/", "∕")


def _kept_apart(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Lengthen a name that `variable_name` would turn into another's, as ``draw`` beside ``draw_``."""
    taken, renamed = set(variables), {}
    for name, variable in variables.items():
        adapted = variable_name(name)
        if adapted != name and adapted in taken:
            while adapted in taken:
                adapted += "_"
            name = adapted
        taken.add(adapted)
        renamed[name] = variable
    return renamed


class Layout:
    """The numbers of one model.

    `names` are those that results report. A full vector of values holds these and then the `fixed` ones.
    `slots` gives, for each component, the names behind each of the family's parameters: one number, a simplex,
    a matrix's coefficients, or none where a column fixes it. Of a model written in PyMC, only the `variables` are
    known, and which numbers are `computed` from the others.
    """

    def __init__(self, variables: dict[str, Variable], computed: Collection[str] = ()) -> None:
        self.variables, self.computed = variables, computed
        self.names = tuple(name for variable in variables.values() for name in variable.names)
        self.index = {name: i for i, name in enumerate(self.names)}
        self.free: dict[str, ParameterInfo] = {}
        self.fixed: dict[str, float] = {}
        self.derived: dict[str, tuple[str, float]] = {}  # sigma, as a power of the spread that has the prior
        self.slots: list[dict[str, tuple[str, ...]]] = [{}]
        self.shares: tuple[str, ...] = ()
        self.terms: dict[Term, tuple[Any, ...]] = {}  # each with the vectors that it declares
        self.effects: list[GaussianPrior] = []  # of the group terms
        self.processes: list[GaussianPrior] = []  # of the smooths, and then of any latent series

    @property
    def latent(self) -> list[GaussianPrior]:
        """All the Gaussian priors, whose effects ML and MAP integrate out."""
        return [*self.effects, *self.processes]

    @property
    def latent_names(self) -> list[str]:
        """The names of those effects."""
        return [name for prior in self.latent for names in prior.names for name in names]

    @property
    def n_free(self) -> int:
        """The number of free parameters, without group effects."""
        return sum(max(len(item.entries), 1) - (item.support == "simplex") for item in self.free.values())

    @property
    def primary(self) -> list[int]:
        """The positions of the numbers that the priors are written in."""
        return [i for i, name in enumerate(self.names) if name not in self.derived and name not in self.computed]

    @cached_property
    def known(self) -> Names:
        """The names of all numbers, to look users' names up in."""
        return Names(self.index)

    def positions(self, names: Sequence[str]) -> tuple[int, ...]:
        """Give the places of numbers in a full vector."""
        return tuple(self.index[name] for name in names)

    def complete(self, values: np.ndarray) -> np.ndarray:
        """Append the fixed values to reported ones, along the last axis, in the place of any further columns."""
        values = values[..., : len(self.names)]
        fixed = np.broadcast_to(list(self.fixed.values()), (*values.shape[:-1], len(self.fixed)))
        return np.concatenate([values, fixed], axis=-1)

    def getter(self, values: np.ndarray) -> Callable[[Sequence[str]], np.ndarray]:
        """Give a function that picks named numbers from reported values, along the last axis."""
        full = self.complete(values)
        return lambda names: full[..., list(self.positions(names))]

    def component_names(self, j: int) -> list[str]:
        """List the names of one component's numbers, in an order that is the same for every component."""
        own = [name for names in self.slots[j].values() for name in names]
        return [*own, *(self.derived[name][0] for name in own if name in self.derived), self.shares[j]]


class SpecLayout(Layout):
    """Names the numbers of a spec, and finds the prior or fixed value that it gives for each."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__({})
        self.plan = plan = encoder.plan
        self.slots = [{} for _ in range(plan.components)]
        keys = [*plan.priors, *plan.fixed]
        self._from_data = Names(self._names_from_data(encoder) if keys else ())
        self._given = {self._meaning(key): key for key in keys}
        self._used: set[str] = set()
        self._all: list[str] = []
        self._add_terms([term for term in encoder.learnt.terms if term.rank < GroupTerm.rank])
        for item in plan.parameters:
            if item.support == "simplex":
                assert encoder.labels is not None
                self.slots[0][item.name] = self._add_simplex(item.name, "label", tuple(encoder.labels))
            elif item.support == "ordered":
                assert encoder.labels is not None
                self.slots[0][item.name] = self._add_cuts(item.name, encoder.labels)
            elif item.support == "correlation":
                self._add_column_correlations(item.name, plan.family.columns)
            elif item.name not in plan.predictors:
                self._add_parameter(item)
        if plan.components > 1:
            self.shares = self._add_simplex("w", "component", tuple(range(plan.components)))
        self._add_terms([term for term in encoder.learnt.terms if term.rank >= GroupTerm.rank])
        self.variables = _kept_apart(self.variables)
        self.names = tuple(name for name in self._all if name not in self.fixed)
        self.index = {name: i for i, name in enumerate([*self.names, *self.fixed])}
        self._check_names()

    def _names_from_data(self, encoder: Encoder) -> list[str]:
        """List the names of terms and coefficients, which may differ in their spaces alone."""
        names = []
        for parameter, matrix in encoder.matrices.items():
            predictor = self.plan.predictors[parameter]
            for name in [*matrix.names, *matrix.terms]:
                whole = predictor.prefix + name + predictor.suffix
                names += [predictor.prefix + name, whole, *self.each_component(whole)]
        return names

    def _meaning(self, key: str) -> str:
        return self._from_data.find(key) or plain(key)

    def _check_names(self) -> None:
        names = [*self._all, *(name for name, item in self.free.items() if item.support in ("simplex", "ordered"))]
        if len(set(names)) < len(names):
            raise SpecError(
                f"Two parameters would both be named {Counter(names).most_common(1)[0][0]!r}. Rename the column, "
                "wrap it in I(...), or drop the repeated term."
            )
        for key in [*self.plan.priors, *self.plan.fixed]:
            if key not in self._used:
                raise SpecError(f"With this data the model has no free parameter {key!r}. {suggest(key, self.names)}")

    def lookup(self, keys: Sequence[str]) -> Any:
        """Find the most specific prior or fixed value for any of `keys`, which run from specific to general."""
        meanings = map(self._meaning, keys if self._given else ())
        found = [self._given[meaning] for meaning in meanings if meaning in self._given]
        self._used.update(found)
        return (self.plan.priors.get(found[0]) or self.plan.fixed[found[0]]) if found else None

    def add(self, name: str, keys: Sequence[str], support: str, **details: Any) -> None:
        """Add a number, which is fixed or free as the spec says under its name or the more general `keys`."""
        self._all.append(name)
        given = self.lookup([name, *keys])
        if isinstance(given, int | float):
            self.fixed[name] = float(given)
        else:
            self.free[name] = ParameterInfo(support, given, **details)

    def add_scalar(self, name: str, keys: Sequence[str], support: str, **details: Any) -> None:
        """Add a number that is a variable by itself."""
        self.add(name, keys, support, **details)
        self.add_variable(name, [name])

    def add_variable(self, variable: str, names: Sequence[str], dim: str = "", labels: Sequence[Any] = (0,)) -> None:
        """Show those of some numbers that are not fixed as one variable."""
        kept = [(name, label) for name, label in zip(names, labels, strict=True) if name not in self.fixed]
        if kept and names[0] == variable:
            self.variables[variable] = Variable((variable,))
        elif kept:
            dim = dim if len(kept) == len(names) else f"{variable}_{dim}"
            self.variables[variable] = Variable(tuple(n for n, _ in kept), ((dim, tuple(label for _, label in kept)),))

    def each_component(self, name: str) -> list[str]:
        """Name a number in each component of a mixture."""
        return [name] if self.plan.components == 1 else [f"{name}[{j}]" for j in range(self.plan.components)]

    def _add_terms(self, terms: Sequence[Term]) -> None:
        for term in terms:
            self.terms[term], priors = term.declare(self)
            (self.effects if isinstance(term, GroupTerm) else self.processes).extend(priors)

    def _name_as_written(self, name: str) -> str:
        """Give ``variance`` or ``tau`` for a normal's ``sigma``, where the spec uses one of them."""
        if name != "sigma" or not self.plan.family.has_spreads:
            return name
        stems = {key.partition("[")[0] for key in self._given}
        return next((spread for spread in SPREADS if spread in stems), name)

    def _add_parameter(self, item: Parameter) -> None:
        written = self._name_as_written(item.name)
        if isinstance(self.plan.fixed.get(written), str):
            self._used.add(written)
            for slot in self.slots:
                slot[item.name] = ()
            return
        names, sources = self.each_component(item.name), self.each_component(written)
        for j, (name, source) in enumerate(zip(names, sources, strict=True)):
            keys = [written, item.stem, *(["precision"] if item.entry is not None and item.stem == "sigma" else [])]
            self.add(source, keys, item.support, parameter=item.name, role=item.role, component=j)
            self.slots[j][item.name] = (name,)
            if written != item.name:
                self._all.append(name)
                if source in self.fixed:
                    self.fixed[name] = self.fixed[source] ** SPREADS[written]
                else:
                    self.derived[name] = (source, SPREADS[written])
        self.add_variable(written, sources, "component", range(len(names)))
        self.add_variable(item.name, names, "component", range(len(names)))

    def _add_simplex(self, base: str, dim: str, labels: tuple[Any, ...]) -> tuple[str, ...]:
        names = tuple(f"{base}[{label}]" for label in labels)
        self._all.extend(names)
        given, each = self.lookup([base]), [self.lookup([name]) for name in names]
        if any(value is not None for value in each):
            if given is not None or None in each or abs(sum(each) - 1) > 1e-9:
                raise SpecError(f"Fix all of {', '.join(names)} at shares that add up to 1, or none of them.")
            given = tuple(each)
        size = listed_size(given)
        if size not in (None, len(names)):
            problem = f"{base!r} is given {size} entries, but there are {len(names)} {dim}s: {list(labels)}."
            if dim == "label":
                raise DataError(f"{problem} To name labels that the data lacks, pass it as a pandas Categorical.")
            raise SpecError(problem)
        if isinstance(given, tuple):
            self.fixed |= zip(names, map(float, given), strict=True)
        else:
            self.free[base] = ParameterInfo("simplex", given, base, entries=names)
        self.add_variable(base, names, dim, labels)
        return names

    def _add_cuts(self, base: str, labels: Sequence[Any]) -> tuple[str, ...]:
        between = tuple(f"{low}|{high}" for low, high in itertools.pairwise(labels))
        names, given = tuple(f"{base}[{pair}]" for pair in between), self.lookup([base])
        self._all.extend(names)
        if not isinstance(given, tuple):
            self.free[base] = ParameterInfo("ordered", given, base, entries=names)
        elif len(given) == len(names):
            self.fixed |= zip(names, map(float, given), strict=True)
        else:
            raise DataError(f"{base!r} is fixed at {len(given)} numbers, but {list(labels)} need {len(names)}.")
        self.add_variable(base, names, "between", between)
        return names

    def _add_column_correlations(self, base: str, columns: Sequence[str]) -> None:
        pairs, given = (
            [f"{base}({a},{b})" for a, b in itertools.combinations(columns, 2)],
            self.lookup([base, "precision"]),
        )
        by_pair = [self.each_component(pair) for pair in pairs]
        self._all.extend(name for names in by_pair for name in names)
        for j, names in enumerate(zip(*by_pair, strict=True)):
            self.slots[j][base] = names
            if isinstance(given, int | float):
                self.fixed |= dict.fromkeys(names, float(given))
            else:
                self.free[names[0]] = ParameterInfo(
                    "correlation", given, base, component=j, group=NO_GROUP, entries=names
                )
        for pair, own in zip(pairs, by_pair, strict=True):
            self.add_variable(pair, own, "component", range(len(own)))

    def add_correlations(self, names: tuple[str, ...], subject: str, **details: Any) -> None:
        """Add the correlations of a Gaussian prior, which share one prior of their own."""
        self._all.extend(names)
        if len({found for name in names if (found := self.lookup([name]))}) > 1:
            raise SpecError(f"The correlations within {subject!r} share one LKJCorr prior. Give just one.")
        self.free[names[0]] = ParameterInfo("correlation", self.lookup([*names, "cor"]), entries=names, **details)
        for name in names:
            self.add_variable(name, [name])

    def add_autoregression(self, names: tuple[str, ...], support: str, parameter: str) -> None:
        """Add the coefficients. Several share one prior, which is that of each partial autocorrelation."""
        if len(names) == 1:
            self.add(names[0], ["ar"], support, parameter=parameter, kind="serial")
        else:
            self._all.extend(names)
            given, each = self.lookup(["ar"]), [self.lookup([name]) for name in names]
            if given is None and all(isinstance(value, int | float) for value in each):
                self.fixed |= zip(names, map(float, each), strict=True)
                if not (np.abs(partial_autocorrelations(np.array(each, float), NUMPY)) < 1).all():
                    raise SpecError(f"The coefficients that are fixed, {each}, make no stationary series.")
            elif isinstance(given, int | float) or any(value is not None for value in each):
                raise SpecError(f"Fix all of {', '.join(names)} or none. A prior for 'ar' covers them all.")
            else:
                self.free["ar"] = ParameterInfo(support, given, parameter, kind="serial", entries=names)
        self.add_variable("ar", names, "lag", range(1, len(names) + 1))

    def add_effects(self, variable: str, dim: str, labels: Sequence[Any]) -> tuple[str, ...]:
        """Add a vector under a Gaussian prior, and give the names of its numbers."""
        names = tuple(f"{variable}[{label}]" for label in labels)
        self._all.extend(names)
        self.add_variable(variable, names, dim, labels)
        return names
