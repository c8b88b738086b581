"""The public specs: `Model` and `CustomModel`."""

import copy
import math
import numbers
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np

from modinf_pymc._families import get_family
from modinf_pymc._spec import notation
from modinf_pymc._spec.make_plan import make_plan
from modinf_pymc._spec.plan import WITHOUT_FORMULAS, Plan
from modinf_pymc._spec.syntax import with_dot_as
from modinf_pymc.errors import SpecError, suggest

MAX_COMPONENTS = 12
MAX_LEVELS = 2000
CUSTOM_OPTIONS = ("response", "integrate", "likelihood")
_R_FAMILIES = {"gaussian": "normal", "Gamma": "gamma"}
_SAMPLING_KEYS = ("weights", "strata", "cluster")


class FrozenDict[V](Mapping[str, V]):
    """A mapping that cannot be changed."""

    def __init__(self, items: Mapping[str, V]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise SpecError(f"{what} must be text, not {value!r}.")
    return value


def _formulas(formula: Any) -> tuple[str, ...]:
    if isinstance(formula, list | tuple) and formula:
        return tuple(_text(item, "A formula") for item in formula)
    return () if formula is None else (_text(formula, "A formula"),)


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # a whole number that no float can hold
        return False


def _fixed_value(value: Any, what: str, nested: bool = False) -> Any:
    if isinstance(value, str) and not nested:
        return value
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if is_list and len(value) and not nested:
        return tuple(_fixed_value(item, what, nested=True) for item in value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not _is_finite(value):
        raise SpecError(f"{what} must be a finite number or a column's name, not {value!r}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _named(values: Any, what: str, check: Callable[[Any, str], Any]) -> FrozenDict[Any]:
    if values is not None and not isinstance(values, Mapping):
        raise SpecError(f"{what} must be a dict by parameter name, not {values!r}.")
    return FrozenDict({_text(k, f"A name in {what}"): check(v, f"{what}[{k!r}]") for k, v in (values or {}).items()})


def _levels(levels: Any) -> tuple[Any, ...]:
    labels = levels.tolist() if hasattr(levels, "tolist") else levels
    if not isinstance(labels, list | tuple | range) or len(labels) < 2:
        raise SpecError(f"levels must be a list of two or more labels, in order, not {levels!r}.")
    if len(labels) > MAX_LEVELS:
        raise SpecError(f"levels holds {len(labels):,} labels; the limit is {MAX_LEVELS:,}.")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    are_numbers = all(isinstance(label, int | float) and _is_finite(label) for label in labels)
    if not are_numbers and not all(isinstance(label, str) for label in labels):
        raise SpecError(f"levels must be all text or all finite numbers, not {levels!r}.")
    if len(set(labels)) < len(labels):
        raise SpecError(f"levels holds {Counter(labels).most_common(1)[0][0]!r} twice.")
    return labels


def _curve_names(names: Any) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else names or ()
    if not isinstance(listed, list | tuple):
        raise SpecError(f"nonlinear must list the names of a curve's parameters, not {names!r}.")
    return tuple(dict.fromkeys(_text(name, "A name in nonlinear") for name in listed))


def _truncation(truncate: Any) -> FrozenDict[float | str]:
    if truncate is not None and not isinstance(truncate, Mapping):
        raise SpecError(f"truncate must be a dict, such as {{'lower': 1}} or {{'upper': 'limit'}}, not {truncate!r}.")
    bounds, open_ends = {}, {"lower": -math.inf, "upper": math.inf}
    for side, bound in (truncate or {}).items():
        if side not in open_ends:
            raise SpecError(f"truncate has no key {side!r}. {suggest(side, open_ends)}")
        if isinstance(bound, str):
            bounds[side] = bound
        elif bound is not None and not (isinstance(bound, float) and bound == open_ends[side]):
            bounds[side] = _fixed_value(bound, f"truncate[{side!r}]", nested=True)
    return FrozenDict(bounds)


@dataclass(frozen=True, init=False, repr=False)
class Model:
    """A model spec. It holds no data, cannot be changed, and is checked when it is made.

    Parameters
    ----------
    family : str
        The distribution of an observation, such as ``"poisson"``.
    formula : str or list of str, optional
        None where the data is one sequence, a column's name, or a regression such as ``"y ~ x + (1 | g)"``.
        A list adds formulas for other parameters: ``["y ~ x", "sigma ~ x"]``.
    priors : dict, optional
        Parameter name to text, such as ``{"p": "Beta(2, 3)"}``. The others get defaults scaled to the data.
    fixed : dict, optional
        Parameter name to a number, or to the name of a column.
    link : str or dict, optional
        The link of the main formula, or links by parameter.
    weights : str, optional
        A column of frequencies. Results equal those of the repeated rows.
    components : int, default 1
        The number of components, for a mixture.
    truncate : dict, optional
        ``lower`` and ``upper``, each a number or a column: only values from the one to the other could be seen.
    zeros : {"hurdle", "inflated"}, optional
        Adds ``psi``, the probability that a value comes from the family's own part and is no extra 0.
    levels : list, optional
        The labels of an ``ordinal`` response from the lowest up, or of a ``categorical`` one with the reference first.
    nonlinear : list of str, optional
        The parameters of a curve. The main formula's right side is then arithmetic: ``"y ~ Vm * x / (K + x)"``. Each
        may have a formula of its own, such as ``"Vm ~ state"``.
    start : dict, optional
        Rough values of any of those. A search for the best start is made with or without them.
    sampling : dict, optional
        A survey's design: the columns of its ``weights``, ``strata`` and ``cluster``. `fit_ml` then gives design-based
        standard errors. Criteria and posteriors are refused.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> mi.Model.from_dict(coin.to_dict()) == coin
    True
    """

    family: str
    formula: str | tuple[str, ...] | None
    priors: Mapping[str, str]
    fixed: Mapping[str, Any]
    link: str | Mapping[str, str] | None
    weights: str | None
    components: int
    truncate: Mapping[str, float | str]
    zeros: str | None
    levels: tuple[Any, ...] | None
    nonlinear: tuple[str, ...]
    start: Mapping[str, float]
    sampling: Mapping[str, str]
    _plan: Plan = field(compare=False, init=False)

    def __init__(
        self,
        family: str,
        formula: str | Sequence[str] | None = None,
        *,
        priors: Mapping[str, str] | None = None,
        fixed: Mapping[str, Any] | None = None,
        link: str | Mapping[str, str] | None = None,
        weights: str | None = None,
        components: int = 1,
        truncate: Mapping[str, float | str] | None = None,
        zeros: str | None = None,
        levels: Sequence[Any] | None = None,
        nonlinear: Sequence[str] | None = None,
        start: Mapping[str, float] | None = None,
        sampling: Mapping[str, str] | None = None,
    ) -> None:
        is_whole = isinstance(components, numbers.Integral) and not isinstance(components, bool)
        if not is_whole or not 1 <= components <= MAX_COMPONENTS:
            raise SpecError(f"components must be a whole number from 1 to {MAX_COMPONENTS}, not {components!r}.")
        formulas = _formulas(formula)
        self.__dict__.update(
            family=_R_FAMILIES.get(_text(family, "family"), family),
            formula=formulas[0] if len(formulas) == 1 else formulas or None,
            priors=_named(priors, "priors", _text),
            fixed=_named(fixed, "fixed", _fixed_value),
            link=link if link is None or isinstance(link, str) else _named(link, "link", _text),
            weights=None if weights is None else _text(weights, "weights, the name of a column,"),
            components=int(components),
            truncate=_truncation(truncate),
            zeros=None if zeros is None else _text(zeros, "zeros"),
            levels=None if levels is None else _levels(levels),
            nonlinear=_curve_names(nonlinear),
            start=_named(start, "start", partial(_fixed_value, nested=True)),
            sampling=_named(sampling, "sampling", _text),
        )
        self._make_plan(has_pi=False)
        self._check_sampling()

    def _check_sampling(self) -> None:
        for key in self.sampling:
            if key not in _SAMPLING_KEYS:
                raise SpecError(f"sampling has no key {key!r}. {suggest(key, _SAMPLING_KEYS)}")
        plan = self._plan
        if self.sampling and (self.weights or plan.response is None or plan.has_latent or plan.serial):
            raise SpecError(
                "sampling needs a formula that names the response, and takes no weights, group effects, smooths or "
                "autoregression: its cluster allows for rows that belong together."
            )

    def _make_plan(self, *, has_pi: bool) -> None:
        options = {
            key: getattr(self, key)
            for key in ("components", "truncate", "zeros", "levels", "nonlinear", "start", "sampling")
        }
        parts = get_family(self.family), _formulas(self.formula), self.priors, self.fixed, self.link, self.weights
        self.__dict__["_plan"] = make_plan(*parts, options, has_pi=has_pi)

    def to_dict(self) -> dict[str, Any]:
        """Give the spec as plain data that JSON and TOML can hold. Defaults are left out.

        Examples
        --------
        >>> mi.Model("poisson", "y ~ x").to_dict()
        {'family': 'poisson', 'formula': 'y ~ x'}
        """

        def thaw(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: thaw(item) for key, item in value.items()}
            return list(value) if isinstance(value, tuple) else value

        return {key: thaw(value) for key in SPEC_KEYS if (value := getattr(self, key)) and value != 1}

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any]) -> "Model":
        """Make a model from what `to_dict` gives.

        Examples
        --------
        >>> mi.Model.from_dict({"family": "poisson", "formula": "y ~ x"})
        Model('poisson', 'y ~ x')
        """
        if not isinstance(spec, Mapping):
            raise SpecError(f"A model spec must be a dict, not {spec!r}.")
        for key in spec:
            if key not in SPEC_KEYS:
                raise SpecError(f"A model spec has no key {key!r}. {suggest(key, SPEC_KEYS)}")
        if "family" not in spec:
            raise SpecError("A model spec needs the key 'family'.")
        return cls(**spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        parts = [repr(v) if k in ("family", "formula") else f"{k}={v!r}" for k, v in self.to_dict().items()]
        return f"Model({', '.join(parts)})"

    def __str__(self) -> str:
        return notation.as_text(self._plan)

    def _repr_html_(self) -> str:
        return notation.as_html(self._plan)


SPEC_KEYS = tuple(own.name for own in fields(Model) if own.init)  # the arguments of a `Model`, in order


def is_pymc_model(value: Any) -> bool:
    """Tell a ready `pm.Model`, without importing PyMC."""
    return isinstance(value, getattr(sys.modules.get("pymc"), "Model", ()))


def _variable_names(names: Any, option: str) -> tuple[str, ...] | None:
    """Check an option that gives a PyMC model's variables, as themselves or by name."""
    if names is None:
        return None
    listed = names if isinstance(names, list | tuple | set | frozenset) else [names]
    return tuple(sorted({_text(getattr(own, "name", own), f"A name in {option}") for own in listed}))


@dataclass(frozen=True)
class CustomModel:
    """A model that is written in PyMC. A ready ``pm.Model`` needs this wrapper only for its options.

    Parameters
    ----------
    build : pymc.Model or callable
        The model, which is never changed, or a function ``build(data)`` that returns one. That gets an array where
        the data is one sequence, a dict of arrays where it is a dict, and otherwise a pandas frame. It is called
        again for training rows and for new data.
    response : str or list of str, optional
        The observed variables whose rows are scored and predicted. By default, all.
    integrate : str or list of str, optional
        The latent variables, which `fit_ml` and `fit_map` integrate out. By default, those whose distribution has free
        parameters, centred or not. Discrete variables are always summed out.
    likelihood : str or list of str, optional
        The potentials that belong to the likelihood. The others then belong to the prior.

    Examples
    --------
    >>> import pymc as pm
    >>> def build(data):
    ...     with pm.Model() as model:
    ...         pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=data)
    ...     return model
    >>> round(float(mi.fit_ml(mi.CustomModel(build), [1, 2, 6]).params["rate"]), 6)
    3.0
    """

    build: Any
    _: KW_ONLY
    response: str | Sequence[str] | None = None
    integrate: str | Sequence[str] | None = None
    likelihood: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.build) or is_pymc_model(self.build)):
            raise SpecError(
                f"CustomModel needs a pm.Model, or a function build(data) that returns one, not {self.build!r}."
            )
        for option in CUSTOM_OPTIONS:
            object.__setattr__(self, option, _variable_names(getattr(self, option), option))
        if self.response == ():
            raise SpecError("response must name at least one observed variable.")

    def __repr__(self) -> str:
        if is_pymc_model(self.build):
            return f"CustomModel({title_of(self.build)})"
        return f"CustomModel({getattr(self.build, '__name__', type(self.build).__name__)})"


def title_of(model: Any) -> str:
    """Name a ready `pm.Model`, by what it observes unless it has a name."""
    return model.name or f"pm.Model of {', '.join(own.name for own in model.observed_RVs) or 'potentials'}"


def as_spec(model: Any) -> Model | CustomModel:
    """Check the argument that gives a model, and wrap a ready `pm.Model`."""
    if is_pymc_model(model):
        return CustomModel(model)
    if not isinstance(model, Model | CustomModel):
        raise SpecError(
            f"The model must be a Model, such as Model('poisson'), a pm.Model or a CustomModel, not {model!r}."
        )
    return model


def plan_of(model: Model | CustomModel) -> Plan:
    """Give the parsed and checked form of a spec. That of a `CustomModel` has no formulas, parameters or options."""
    return model._plan if isinstance(model, Model) else WITHOUT_FORMULAS


def for_columns[M: Model | CustomModel](model: M, columns: Sequence[str], besides: Sequence[str] = ()) -> M:
    """Give a spec as it reads on data with these columns: with its ``.`` written out, and ``pi`` as any such column.

    The dot leaves out the columns in `besides`, and those that have another job: the response, weights, fixed values,
    bounds, offsets, groups and times.
    """
    if not isinstance(model, Model):
        return model
    found: Any = model
    if (plan := model._plan).has_dot:
        sides = [predictor.side for predictor in plan.predictors.values()]
        taken = set(plan.columns) - {name for side in sides for name in side.columns}
        taken |= {name for term in plan.terms for name in term.by if term.call != "s"}
        taken |= {name for side in sides for factor in side.offset.factors for name in factor.columns}
        if not (others := [name for name in columns if name not in taken and name not in besides]):
            raise SpecError("The formula's . stands for the other columns, but the data has none.")
        formulas = [with_dot_as(text, others) for text in _formulas(model.formula)]
        found = Model.from_dict(model.to_dict() | {"formula": formulas})
    if "pi" in columns and "pi" in str(found.formula):
        found = copy.copy(found)
        found._make_plan(has_pi=True)
    return found
