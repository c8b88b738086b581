"""Several models by name, with their prior probabilities."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from modinf_pymc._calls import amount
from modinf_pymc._spec.model import CustomModel, Model, as_spec, is_pymc_model
from modinf_pymc.errors import SpecError, suggest


def family_title(model: Model | CustomModel) -> str:
    """Name a model's family with any extra zeros, or else its function."""
    if isinstance(model, CustomModel):
        return repr(model)
    return f"{model.zeros} {model.family}" if model.zeros else model.family


def _default_names(models: Sequence[Model | CustomModel]) -> list[str]:
    """Name models by their family, unless their formulas differ."""
    specs = [model for model in models if isinstance(model, Model)]
    formulas_differ = len({model.formula for model in specs}) > 1
    families_differ = len(set(map(family_title, specs))) > 1

    def name(model: Model | CustomModel) -> str:
        if isinstance(model, CustomModel):
            return repr(model)
        text = family_title(model)
        if formulas_differ:
            formula = "; ".join(model.formula) if isinstance(model.formula, tuple) else str(model.formula)
            text = f"{text}: {formula}" if families_differ else formula
        return f"{text} x{model.components}" if model.components > 1 else text

    return [name(model) for model in models]


def is_model(value: Any) -> bool:
    """Tell one model, of any kind, from a collection of them."""
    return isinstance(value, Model | CustomModel) or is_pymc_model(value)


def model_space(models: Any) -> dict[str, Model | CustomModel]:
    """Check a dict of models by name, or name a list of them."""
    items = list(models.values()) if isinstance(models, Mapping) else models
    if not isinstance(items, list | tuple) or not items or not all(map(is_model, items)):
        raise SpecError(
            f"models must be a dict of Model, pm.Model or CustomModel by name, or a list of them, not {models!r}."
        )
    items = [as_spec(model) for model in items]
    names = list(models) if isinstance(models, Mapping) else _default_names(items)
    if len(set(names)) < len(names):
        raise SpecError(
            f"Two models would be named {Counter(names).most_common(1)[0][0]!r}. Pass a dict with your own names."
        )
    return dict(zip(names, items, strict=True))


def prior_probabilities(names: Sequence[str], model_priors: Mapping[str, float] | None) -> dict[str, float]:
    """Give each model's prior probability. Those given are taken as relative, and scaled to add up to 1."""
    if model_priors is None:
        return dict.fromkeys(names, 1 / len(names))
    if not hasattr(model_priors, "keys"):
        raise SpecError(f"model_priors must be a dict by model name, not {model_priors!r}.")
    given = dict(model_priors)
    for name in given:
        if name not in names:
            raise SpecError(f"model_priors names {name!r}, which is not a model. {suggest(name, names)}")
    if absent := [name for name in names if name not in given]:
        raise SpecError(f"model_priors gives no probability for {absent[0]!r}. Give one for every model.")
    values = {name: amount(given[name], f"model_priors[{name!r}]") for name in names}
    if not (total := sum(values.values())):
        raise SpecError("model_priors must give some model a probability above 0.")
    return {name: value / total for name, value in values.items()}
