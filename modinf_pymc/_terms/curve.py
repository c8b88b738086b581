"""A curve: arithmetic in columns and parameters that need not be linear, as in R's nls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._terms._base import Declared, Layout, Term

FUNCTIONS = ("arctan", "cos", "exp", "expit", "expm1", "log", "log10", "log1p", "log2", "sin", "sqrt", "tan", "tanh")
HUGE = 1e80  # stands for infinity, at which derivatives would be NaN
LARGEST_EXPONENT = 150.0  # for the same reason

type Expression = Any  # `_spec.expression.Expression`


def _is_zero(x: Array) -> Array:
    return (x >= 0) & (x <= 0)


def _with_limit(function: Callable[[Array], Array], limit: Array, xp: Ops, x: Array) -> Array:
    return xp.where(_is_zero(x), limit, function(xp.where(_is_zero(x), 1.0, x)))


def _power(xp: Ops, base: Array, exponent: Array) -> Array:
    return _with_limit(lambda x: x**exponent, xp.where(exponent < 0, HUGE, 1.0 * _is_zero(exponent)), xp, base)


def _differentiable(xp: Ops) -> dict[str, Callable[..., Array]]:
    """Give the functions that keep finite derivatives at a dose of 0, and where a logistic curve has levelled off."""
    logs = {name: partial(_with_limit, getattr(xp, name), -HUGE, xp) for name in ("log", "log2", "log10")}
    return logs | {
        "exp": lambda x: xp.exp(xp.minimum(x, LARGEST_EXPONENT)),
        "expit": xp.sigmoid,
        "sqrt": partial(_with_limit, xp.sqrt, 0.0, xp),
        "power": partial(_power, xp),
    }


@dataclass(frozen=True)
class Curve:
    """The `tree` reads the parameters by their `names`, and the columns by their positions."""

    tree: Expression
    names: tuple[str, ...]

    def __call__(self, arrays: Sequence[Array], vectors: Sequence[Array], xp: Ops) -> Array:
        values = {name: arrays[0][:, name] for name in self.tree.names if isinstance(name, int)}
        return self.tree.evaluate(values | dict(zip(self.names, vectors, strict=True)), xp, _differentiable(xp))

    def at(self, columns: np.ndarray, parameters: Mapping[str, Array]) -> np.ndarray:
        """Compute it plainly, from `columns` by rows, and parameters that broadcast against those rows."""
        values: dict[Any, Array] = dict(enumerate(columns))
        values.update(parameters)
        return self.tree.evaluate(values, NUMPY, {"expit": NUMPY.sigmoid, "power": np.power})


@dataclass(frozen=True, eq=False)
class CurveTerm(Term):
    """Each of `terms` is one column. The parameters that are `predicted` have formulas of their own."""

    inputs = ("curve columns",)
    section = "curves"

    curve: Curve = Curve(None, ())
    written: str = ""
    predicted: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return self.written

    def supports(self, prefix: str) -> dict[str, str]:
        return {name: "real" for name in self.curve.names if name not in self.predicted}

    def declare(self, layout: Layout) -> Declared:
        suffix = layout.plan.predictors[self.parameter].suffix
        for name in self.supports(""):
            layout.add_scalar(name + suffix, [name], "real", parameter=self.parameter, kind="curve")
        return Declared(tuple(name if name in self.predicted else (name + suffix,) for name in self.curve.names))

    @property
    def contribution(self) -> Curve:
        return self.curve


TERM = CurveTerm
