"""Bind either kind of spec to data."""

from typing import Any

from modinf_pymc._data.base import BoundModel
from modinf_pymc._data.design import make_design
from modinf_pymc._data.learnt import Learnt
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import SpecError


def check_model(model: object) -> None:
    """Refuse what is no spec."""
    if not isinstance(model, Model | CustomModel):
        raise SpecError(f"The model must be a Model, such as Model('poisson'), or a CustomModel, not {model!r}.")


def bind(model: Model | CustomModel, data: Any, missing: str = "error", learnt: Learnt | None = None) -> BoundModel:
    """Check `data` against `model`."""
    check_model(model)
    if isinstance(model, Model):
        return make_design(model, data, missing, learnt=learnt)
    from modinf_pymc._backend.custom import bind_custom

    return bind_custom(model, data, missing)
