"""The inputs that claims are tried on: corners first, then random ones, and simpler neighbours of any of them."""

import math
import numbers
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import MAP
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._calls import amount, child_seed, choice
from modinf_pymc._data.design import Design, design_without_response, make_design
from modinf_pymc._data.layout import ParameterInfo
from modinf_pymc._data.table import Table
from modinf_pymc._derivation.inputs.simulate import draw_response, pick_rows, with_response
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc._spec.settings import require_within_limits
from modinf_pymc.errors import DataError, ModinfError, SpecError, suggest

DEFAULT_ROWS = (1, 50)
CORNER_SHARE = 0.3
ATTEMPTS = 20
TRIALS = "n_trials"  # a binomial's own n
_RESERVED = ("x", "n", "x_new", "data", "params")
_SHAPES = ("lowest", "highest", "equal", "drawn")

type Range = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Case:
    """A model bound to one data set and one choice of what varies. `given` data is the user's own.

    `hyper` holds the hyperparameters, and any fixed values or penalty that vary.
    """

    bound: BoundModel
    hyper: Mapping[str, float]
    seed: int
    given: bool


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _range(name: str, value: Any) -> Range:
    ends = value.tolist() if isinstance(value, np.ndarray) else value
    ends = ends if isinstance(ends, list | tuple) else [ends, ends]
    if len(ends) != 2 or not all(map(_is_finite_number, ends)):
        raise SpecError(f"vary[{name!r}] must be a finite number or a range (low, high), not {value!r}.")
    if ends[0] > ends[1]:
        raise SpecError(f"vary[{name!r}] is {value!r}, but a range must have its lower end first.")
    if math.isinf(float(ends[1]) - float(ends[0])):
        raise SpecError(f"vary[{name!r}] is {value!r}, which is too wide for a float to hold its width.")
    are_counts = ends[0] >= 1 and ends[0] % 1 == ends[1] % 1 == 0
    if name == "n" and (not are_counts or ends[1] > 1e7):
        raise SpecError(f"vary['n'] counts rows, so it takes whole numbers from 1 to 10 million, not {value!r}.")
    if name == TRIALS and not are_counts:
        raise SpecError(f"vary[{name!r}] counts trials, so it takes whole numbers from 1 up, not {value!r}.")
    return float(ends[0]), float(ends[1])


def within(ends: Range, rng: np.random.Generator) -> float:
    """Draw a number of few digits from a range; half the time evenly in its logarithm."""
    low, high = ends
    value = np.exp(rng.uniform(*np.log(ends))) if low > 0 and rng.random() < 0.5 else rng.uniform(low, high)
    grain = min(abs(value), high - low)
    return float(np.clip(round(value, 2 - math.floor(math.log10(grain))), low, high)) if grain else float(value)


def _digits(value: float) -> tuple[int, float]:
    """Rank a number by how simple it is."""
    return len(f"{abs(value):.15g}"), abs(value)


def _moderate(drawn: float, item: ParameterInfo, design: Design, rng: np.random.Generator) -> float:
    """Keep a parameter's draw from the prior unless it is extreme, and otherwise draw a mild value."""
    if item.support == "real":
        on_log_scale = design.encoder.response.transform or design.plan.family.response.low == 0
        most, sd = 3 if on_log_scale else 1e9, 3.0
        if item.kind != "parameter":  # a coefficient
            most, sd = 3, 0.5
        return drawn if abs(drawn) < most else rng.normal(0, sd)
    if item.support == "unit":
        return drawn if 0.02 < drawn < 0.98 else rng.uniform(0.05, 0.95)
    low, high = (0.5, 50) if item.role in ("shape", "tail") else (0.02, 500)
    return drawn if low < drawn < high else rng.lognormal(0.5, 0.7)


def _complexity(values: np.ndarray) -> list[float]:
    """Rank a column by how simple its first numbers are."""
    return np.sum([_digits(value) for value in values[:50]], axis=0).tolist()


def _fixed_numbers(model: Model | CustomModel) -> dict[str, str]:
    """Give the keys of the values that are fixed at one number, by the names that claims know them by."""
    fixed = model.fixed if isinstance(model, Model) else {}
    return {TRIALS if key == "n" else key: key for key, value in fixed.items() if isinstance(value, int | float)}


class Space:
    """The inputs that `data` and `vary` allow. `free` names may vary too, although the model does not read them."""

    def __init__(
        self,
        model: Model | CustomModel,
        data: Any,
        vary: Mapping[str, Any] | None,
        missing: str,
        penalty: Any = None,
        free: Collection[str] = (),
    ) -> None:
        require_within_limits(vary, "vary")
        if not isinstance(vary, Mapping | None):
            raise SpecError(f"vary must be a dict of ranges, such as {{'n': (1, 50)}}, not {vary!r}.")
        self.has_data = data is not None or not isinstance(model, Model)  # a ready PyMC model holds its own
        self.ranges = {str(name): _range(name, value) for name, value in (vary or {}).items()}
        self.hyper: tuple[str, ...] = plan_of(model).hyperparameters
        self.refused: list[ModinfError] = []
        if clash := [name for name in self.hyper if name in _RESERVED]:
            raise SpecError(f"Claims use {clash[0]!r} for something else, so rename that hyperparameter.")
        if not isinstance(model, Model):
            self.template = bind(model, data, missing)
            if "n" in self.ranges:
                raise SpecError("A CustomModel is checked on the data that you give, so vary cannot hold 'n'.")
        elif data is None:
            choice(missing, "missing", ("error", "drop"))
            self.template = bind_design(design_without_response(model))
        else:
            self.template = bind(model, data, missing)
        self.fixed = _fixed_numbers(model)
        self.penalty = self._name_penalty(penalty)
        self.hyper += tuple(
            name for name in self.ranges if name in free and name not in (*_RESERVED, *self.template.names)
        )
        self._check_ranges()
        also = [name for name in self.ranges if name in self.fixed or name == self.penalty]
        self.hyper = tuple(dict.fromkeys([*self.hyper, *also]))
        if not self.has_data:
            self.ranges.setdefault("n", DEFAULT_ROWS)

    def _name_penalty(self, penalty: Any) -> str | None:
        """Give the name under which `ranges` holds the penalty."""
        if penalty is None:
            return None
        name = penalty if isinstance(penalty, str) else "penalty"
        if not isinstance(penalty, str):
            if name in self.ranges:
                raise SpecError("penalty is a number, and is also in vary. To vary it, pass penalty='penalty'.")
            self.ranges[name] = _range(name, amount(penalty, "penalty"))
        if name in (*_RESERVED, "y", "X", *self.fixed, *self.template.names, *self.template.table.columns):
            raise SpecError(f"Claims use {name!r} for something else, so give the penalty another name.")
        if name not in self.ranges or self.ranges[name][0] < 0:
            raise SpecError(f"The penalty {name!r} needs a range from 0 up, as in vary={{{name!r}: (0.1, 10)}}.")
        return name

    def _check_ranges(self) -> None:
        allowed = [*self.hyper, *self.fixed, "n", *self.template.names, "x_new", "y_new", *filter(None, [self.penalty])]
        if unknown := [name for name in self.ranges if name not in allowed]:
            raise SpecError(f"vary holds {unknown[0]!r}, which is not in the model. {suggest(unknown[0], allowed)}")
        if lacking := [name for name in self.hyper if name not in self.ranges]:
            raise SpecError(
                f"The priors read {lacking[0]!r}, which has no value. Give its range, as in "
                f"vary={{{lacking[0]!r}: (1, 10)}}, or one number."
            )

    @property
    def varies(self) -> bool:
        """Whether there is more than one data set or prior to try."""
        return "n" in self.ranges or any(self.ranges[name][0] < self.ranges[name][1] for name in self.hyper)

    def _design(self, table: Table | None, hyper: Mapping[str, float]) -> Design:
        """Give the design of `table`, or of the template's rows, with these hyperparameters and fixed values."""
        design = self.template.spec_design
        fixed = {
            key: int(hyper[name]) if key == "n" else hyper[name] for name, key in self.fixed.items() if name in hyper
        }
        hyper = {name: value for name, value in hyper.items() if name not in self.fixed}
        if table is None and not fixed:
            return replace(design, hyper=hyper)
        model = design.model
        if fixed:
            model = Model.from_dict(model.to_dict() | {"fixed": {**model.fixed, **fixed}})
        if table is None and not self.has_data:
            return design_without_response(model, hyper=hyper)
        return make_design(model, design.table if table is None else table, hyper=hyper)

    def _bind(self, table: Table | None, hyper: Mapping[str, float], seed: int) -> Case:
        """Make a case, and raise unless its priors and data are valid together."""
        bound = self.template
        if table is not None or hyper.keys() & {*bound.plan.hyperparameters, *self.fixed}:
            bound = bind_design(self._design(table, hyper))
        if bound.names != self.template.names:
            raise DataError("The rows lack a level of the data.")
        if bound.builder.parsed_priors:
            make_problem(bound, MAP)
        return Case(bound, hyper, seed, table is None)

    def _parameters(self, design: Design, rng: np.random.Generator) -> np.ndarray:
        """Choose values to simulate from. Claims must hold for any data, so these need only be moderate."""
        layout = design.layout
        values: dict[str, float] = {}
        try:
            drawn = dict(zip(design.names, bind_design(design).prior_draws(1, rng)[0], strict=True))
        except SpecError:
            drawn = {}
        for name, item in layout.free.items():
            if item.support == "ordered":
                values |= zip(item.entries, np.sort(rng.normal(0, 1.5, len(item.entries))), strict=True)
            elif item.entries:
                shares = rng.dirichlet(np.ones(len(item.entries))) * (item.support == "simplex")
                values |= zip(item.entries, shares, strict=True)
            else:
                values[name] = _moderate(drawn.get(name, math.nan), item, design, rng)
        known = layout.fixed | values
        if not design.plan.predictors and known.get("lower", -math.inf) >= known.get("upper", math.inf):
            width = rng.lognormal(1, 0.7)
            values |= {"upper": known["lower"] + width} if "upper" in values else {"lower": known["upper"] - width}
        values |= {name: within(self.ranges[name], rng) for name in values if name in self.ranges}
        values |= {name: values[source] ** power for name, (source, power) in layout.derived.items()}
        return np.array([values.get(name, rng.normal(0, 0.5)) for name in design.names])

    def _table(self, hyper: Mapping[str, float], n: int, shape: str, rng: np.random.Generator) -> Table:
        design = self._design(None, hyper)
        bound, known = bind_design(design), design.guesses.known
        values, rows = self._parameters(design, rng), pick_rows(bound, n, rng)
        y, family = draw_response(bound, values, rows, rng).astype(float), design.plan.family
        if shape == "lowest" and family.discrete:
            y[:] = np.maximum(design.truncation()[0][rows], max(family.response.low, 0))
        elif shape == "highest" and family.discrete:
            most = known.get("n", known.get("n_labels", family.response.high + 1) - 1)
            if np.ndim(most):
                y[:] = most[rows]
            else:
                y[:] = most if math.isfinite(most) else y.max() + 1
            y = np.minimum(y, design.truncation()[1][rows])
        elif shape != "drawn" and not (family.columns or family.bound_columns):
            y[:] = {"lowest": y.min(), "highest": y.max()}.get(shape, y[0])
        censored = design.encoder.response.kind == "censored"
        return with_response(bound, rows, y, draw_response(bound, values, rows, rng) if censored else None)

    def _attempt(self, i: int, corner: bool, first: bool, seed: int, rng: np.random.Generator) -> Case:
        if corner:
            sides = [i // 4] * len(self.hyper) if i < 8 and first else rng.integers(2, size=len(self.hyper))
            hyper = {name: self.ranges[name][side] for name, side in zip(self.hyper, sides, strict=True)}
        else:
            hyper = {name: within(self.ranges[name], rng) for name in self.hyper}
        if TRIALS in hyper and TRIALS in self.fixed:
            hyper[TRIALS] = round(hyper[TRIALS])
        if "n" not in self.ranges or (self.has_data and i % 10 == 0):
            return self._bind(None, hyper, seed)
        low, high = self.ranges["n"]
        if corner and first:
            n = [low, low, min(low + 1, high), high, high, min(low + 2, high), low][i % 7]
        elif i % 3:
            n = min(np.exp(rng.uniform(*np.log([low, high + 1]))), high)
        else:
            n = int(rng.integers(int(low), int(high) + 1))
        shape = _SHAPES[i % 4]
        if not corner:
            shape = "drawn" if rng.random() < 0.9 else _SHAPES[rng.integers(3)]
        return self._bind(self._table(hyper, int(max(n, low)), shape, rng), hyper, seed)

    def cases(self, trials: int, seed: int) -> list[Case]:
        """Make the trials. One that the model refuses is made again, away from the corners if need be."""
        found = []
        for i in range(trials if self.varies else 1):
            own = child_seed(seed, "case", i)
            rng = np.random.default_rng(own)
            for attempt in range(ATTEMPTS):
                corner = i < int(CORNER_SHARE * trials) and attempt < 3
                try:
                    found.append(self._attempt(i, corner, attempt == 0, own, rng))
                    break
                except (SpecError, DataError) as error:
                    self.refused.append(error)
                except ValueError as error:  # SciPy's, on parameters that it cannot draw from
                    self.refused.append(SpecError(f"No data can be made from the parameters in vary: {error}"))
            if i >= min(4, trials - 1 if self.varies else 0) and len(found) <= i // 2:
                raise self.refused[-1]
        return found

    def _simpler_tables(self, case: Case) -> Iterator[Table]:
        table, n, least = case.bound.table, len(case.bound.table), int(self.ranges["n"][0])
        size = least
        while size < n:
            yield table.take(np.arange(size))
            yield table.take(np.arange(n - size, n))
            size *= 2
        for i in range(min(n, 8) if n > least else 0):
            yield table.take(np.delete(np.arange(n), i))
        name = case.bound.response_name
        if name in table.columns and table.is_numeric(name):
            y = table.numbers(name)
            ranks = np.unique(y, return_inverse=True)[1].astype(float)
            options = [ranks, ranks + 1, np.round(y), np.round(y, 1), np.round(y, 2), np.round(y, 4)]
            positive = not case.bound.discrete and y.min() > 0  # then 0 may be a bound that no data would sit on
            for values in options:
                if (values.min() > 0 or not positive) and _complexity(values) < _complexity(y):
                    yield replace(table, columns={**table.columns, name: values})

    def simpler(self, case: Case) -> Iterator[Case]:
        """Yield inputs with fewer rows or rounder numbers, the boldest first. The user's own data is left alone."""
        options: list[tuple[Table | None, Mapping[str, float]]] = []
        if not case.given:
            options += [(table, case.hyper) for table in self._simpler_tables(case)]
        for name, value in case.hyper.items():
            low, high = self.ranges[name]
            rounder = {0.0, 1.0, 2.0, 3.0, 0.5, low, high, *(round(value, digits) for digits in range(3))}
            for other in sorted(rounder, key=_digits):
                if low <= other <= high and _digits(other) < _digits(value) and not (name == TRIALS and other % 1):
                    options.append((None if case.given else case.bound.table, {**case.hyper, name: other}))
        for table, hyper in options:
            try:
                yield self._bind(table, hyper, case.seed)
            except (SpecError, DataError):
                continue
