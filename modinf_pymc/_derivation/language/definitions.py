"""The user's own names for parts of a formula, as in ``define={"N1": "sum(x)"}``."""

import graphlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._derivation.language.forms import Formula, evaluate, make_form
from modinf_pymc._spec.expression import CONSTANTS
from modinf_pymc._spec.settings import require_within_limits
from modinf_pymc.errors import SpecError, suggest


def _definition(name: Any, value: Any) -> Formula:
    if not isinstance(name, str) or isinstance(value, Mapping):
        raise SpecError(f"define maps a name to one formula, as in {{'N1': 'sum(x)'}}, not {name!r} to {value!r}.")
    form = make_form(value, name)
    if isinstance(form, Formula):
        return form
    return Formula(lambda scope: np.asarray(value, float)[()], frozenset(), frozenset())


def _narrowed(value: Any) -> Any:
    """Give what text computed in ordinary floats, which SciPy takes, unless it is too large or small for them."""
    if getattr(value, "dtype", None) == np.longdouble and np.allclose(value.astype(float), value, 1e-12, 0, True):
        return value.astype(float)
    return value


class Definitions:
    """Formulas by name, each after those that it reads."""

    def __init__(self, define: Mapping[str, Any] | None) -> None:
        require_within_limits(define, "define")
        if not isinstance(define, Mapping | None):
            raise SpecError(f"define must be a dict such as {{'N1': 'sum(x)'}}, not {define!r}.")
        given = {name: _definition(name, value) for name, value in (define or {}).items()}
        order = graphlib.TopologicalSorter({name: item.reads & given.keys() for name, item in given.items()})
        try:
            self._formulas = {name: given[name] for name in order.static_order()}
        except graphlib.CycleError as error:
            raise SpecError(f"In define, names depend on themselves: {' reads '.join(error.args[1][::-1])}.") from None

    @property
    def names(self) -> list[str]:
        """The names that are defined."""
        return list(self._formulas)

    def check(self, available: Collection[str]) -> None:
        """Refuse a name that is taken, and a formula that reads one that no claim is given."""
        known = [name for name in [*available, *self._formulas] if not name.startswith("params[")]
        for name, formula in self._formulas.items():
            if name in available or name in CONSTANTS:
                raise SpecError(f"define holds {name!r}, which already has a meaning in claims. Choose another name.")
            if unknown := formula.needs - {*available, *self._formulas}:
                raise SpecError(
                    f"In define, {name!r} reads the unknown {min(unknown)!r}. {suggest(min(unknown), known)}"
                )

    def _behind(self, names: Collection[str]) -> dict[str, Formula]:
        """Give the definitions of these names, and of all that those read."""
        wanted = set(names)
        for name, formula in reversed(self._formulas.items()):
            if name in wanted:
                wanted |= formula.reads
        return {name: formula for name, formula in self._formulas.items() if name in wanted}

    def apply(self, form: Any) -> Any:
        """Make a claim's formulas compute the definitions that they read."""
        if isinstance(form, dict):
            return {key: self.apply(item) for key, item in form.items()}
        if not isinstance(form, Formula):
            return form
        needed = self._behind(form.reads)
        offered = self._formulas if form.takes_all else needed
        if not offered:
            return form

        def compute(scope: dict[str, Any]) -> Any:
            for name, formula in offered.items():
                if formula.needs <= scope.keys():
                    scope[name] = _narrowed(evaluate(formula, scope))
            return form(scope)

        parts = [form, *needed.values()]
        return replace(
            form,
            compute=compute,
            needs=frozenset().union(*(part.needs for part in parts)).difference(self._formulas),
            reads=frozenset().union(*(part.reads for part in parts)).difference(self._formulas),
            takes_all=any(part.takes_all for part in parts),
        )
