"""Bind either kind of spec to data."""

from typing import Any

from modinf_pymc._design.base import Bound
from modinf_pymc._design.setup import make_setup
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import SpecError


def check_model(model: object) -> None:
    """Refuse what is no spec."""
    if not isinstance(model, Model | CustomModel):
        raise SpecError(f"The model must be a Model, such as Model('poisson'), or a CustomModel, not {model!r}.")


def bind(model: Model | CustomModel, data: Any, missing: str = "error") -> Bound:
    """Check `data` against `model`."""
    check_model(model)
    if isinstance(model, Model):
        return make_setup(model, data, missing)
    from modinf_pymc._compile.custom import bind_custom

    return bind_custom(model, data, missing)
