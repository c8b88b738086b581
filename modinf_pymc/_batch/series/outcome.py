"""The one number that all of a job's models forecast."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._batch.groups.fits import Failure, attempt
from modinf_pymc._data.response import raw_bounds
from modinf_pymc._data.table import Table
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import DataError, SpecError


@dataclass(frozen=True)
class Outcome:
    """`kinds` has for each model whether it gives a mass to every value, and whether to 0 alone."""

    response: Response
    kinds: frozenset[tuple[bool, bool]]

    @property
    def discrete(self) -> bool:
        """Whether every model is one of counts."""
        return all(discrete for discrete, _ in self.kinds)

    def values(self, table: Table) -> np.ndarray:
        """Give each row's response, or NaN where it has none."""
        found, present = np.full(len(table), np.nan), np.flatnonzero(pd.notna(table.columns[self.response.columns[0]]))
        if len(present):
            found[present] = raw_bounds(self.response, table.take(present))[0]
        return found

    def require_one_scale(self) -> None:
        """Refuse to choose among models whose log scores cannot be compared."""
        if len(self.kinds) > 1:
            raise SpecError(
                "The criterion 'backtest' compares log scores, and a mass cannot be compared with a density. "
                "Give all the models a discrete family, or all a continuous one."
            )


def _response(name: str, bound: BoundModel, purpose: str) -> Response:
    reasons = {
        "labels": bound.labels is not None,
        "a censored or vector response": bound.response_form.kind != "plain",
        "weighted rows": bound.weights is not None,
        "a response that is no column of the data": bound.response_column is None or not bound.has_row_values,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        raise SpecError(f"{purpose} needs one plain number for each row, but the model {name!r} has {reason}.")
    return Response((str(bound.response_column),), is_binary=bound.response_form.is_binary)


def outcome_of(
    models: Mapping[str, Model | CustomModel], tables: Iterable[Table], missing: str, purpose: str
) -> Outcome:
    """Find it from the first group that suits each model. `purpose` names what needs it, in messages."""
    bounds: dict[str, BoundModel] = {}
    reason = "The data has no rows."
    for table in tables:
        for name in [name for name in models if name not in bounds]:
            if isinstance(bound := attempt(bind, models[name], table, missing), Failure):
                reason = bound.reason
            else:
                bounds[name] = bound
        if len(bounds) == len(models):
            break
    if not bounds:
        raise DataError(reason)
    responses = [_response(name, bound, purpose) for name, bound in bounds.items()]
    if len(columns := sorted({own.columns[0] for own in responses})) > 1:
        raise SpecError(f"{purpose} needs all the models to have one response, but they have {columns}.")
    return Outcome(responses[0], frozenset((bound.discrete, bound.has_atom) for bound in bounds.values()))
