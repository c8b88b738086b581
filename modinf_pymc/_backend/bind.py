"""Bind either kind of spec to data. From here on, nothing asks which kind it is."""

from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._data.design import design_without_response, make_design, model_table, response_gaps
from modinf_pymc._data.learnt import Learnt
from modinf_pymc._data.table import Table, gaps, make_table
from modinf_pymc._spec.model import CustomModel, Model, as_spec, for_columns, plan_of
from modinf_pymc.errors import DataError


def bind(model: Any, data: Any, missing: str = "error", learnt: Learnt | None = None) -> BoundModel:
    """Check `data` against `model`."""
    model = as_spec(model)
    if isinstance(model, Model):
        if data is None:
            raise DataError(f"{model!r} needs data. Only a ready pm.Model holds its own.")
        bound = bind_design(make_design(model, data, missing, learnt=learnt))
    else:
        from modinf_pymc._backend.custom.builder import bind_custom

        bound = bind_custom(model, data, missing)
    return bound if bound.table.kind == "sequence" else replace(bound, source=data)


def bind_for_prior(model: Model | CustomModel, data: Any, missing: str) -> BoundModel:
    """Bind with the response where the data has it, since default priors and labels come from it."""
    if isinstance(model, Model):
        response = plan_of(model).response
        table = None if data is None else make_table(data)
        if table is None or (response and table.kind != "sequence" and response.columns[0] not in table.columns):
            return bind_design(design_without_response(model, table, missing))
    return bind(model, data, missing)


def gaps_for(model: Model | CustomModel, table: Table) -> dict[str, np.ndarray]:
    """Mark the missing values in the columns that a model reads."""
    if isinstance(model, Model):
        return response_gaps(*model_table(for_columns(model, list(table.columns)), table))
    from modinf_pymc._backend.custom.columns import needed_columns

    return gaps(needed_columns(model, table))
