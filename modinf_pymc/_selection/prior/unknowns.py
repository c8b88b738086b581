"""The numbers to tune: the free names in the priors, and the spreads and shapes that have no prior."""

import copy
import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._data.design import Design, make_design
from modinf_pymc._data.layout import SpecLayout
from modinf_pymc._data.rows import Encoder
from modinf_pymc._data.table import Table, column_names
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc.errors import SpecError

MAX_NAMES = 12
_NARROWER = 0.1  # groups differ by much less than a default prior allows
_TRIALS = (0.5, 0.1, 2.5)


def _changed(model: Model, **changes: Any) -> Model:
    return Model.from_dict(model.to_dict() | changes)


class Unknowns:
    """`hyper` names are in the priors, and `own` ones are parameters. `design` has its default priors written out."""

    def __init__(self, model: Model, data: Any, missing: str) -> None:
        columns = column_names(data)
        self.aliases = {
            key: own for key, own in model.fixed.items() if isinstance(own, str) and own not in columns and key != "n"
        }
        model = _changed(model, fixed={key: own for key, own in model.fixed.items() if key not in self.aliases})
        design = make_design(model, data, missing)
        if not design.plan.is_fixed_effects or design.plan.components > 1:
            raise SpecError(
                "tune_prior takes no mixtures, curves, smooths, autoregressions or group terms. fit_ml already chooses "
                "the spreads of the last three by the evidence."
            )
        free = design.layout.free
        self.hyper = [name for name in design.plan.hyperparameters if design.layout.known.find(name) is None]
        if "tau" not in {*model.priors, *model.fixed, *self.hyper, *design.names}:  # it is then no normal's precision
            self.hyper += ["tau"] * any("tau" in own.names for own in design.plan.priors.values())
        if not 0 < len(self.hyper) <= MAX_NAMES:
            raise SpecError(
                f"tune_prior needs 1 to {MAX_NAMES} free names in the priors, as in priors={{'p': 'Beta(a, b)'}}."
            )
        unstated = [name for name, item in free.items() if item.prior is None]
        self.own = [name for name in unstated if free[name].support in ("positive", "unit") or name in self.aliases]
        self.defaulted = [name for name in unstated if name not in self.own]
        self.design = design
        self.start = self._valid_start(design)
        priors = replace(design, hyper=self.start).priors
        if improper := [name for name, prior in priors.items() if not prior.proper]:
            raise SpecError(
                f"The evidence does not exist under the improper prior of {improper[0]!r}. Give a proper one."
            )
        self.supports = {name: self._support(name) for name in self.hyper} | {
            name: free[name].support for name in self.own
        }
        self.start |= {name: self._guess(name) for name in self.own}
        self.design = self._under(
            _changed(model, priors={**model.priors, **{name: priors[name].text for name in self.defaulted}})
        )

    def pooled_start(self) -> dict[str, float]:
        """Start a normal prior's mean and spread from those of the default prior, which is scaled to the data."""
        design, found = self.design, dict(self.start)
        kept = {key: text for key, text in design.model.priors.items() if not set(design.plan.priors[key].names)}
        plain = self._under(_changed(design.model, priors=kept))
        for name, item in design.layout.free.items():
            if item.prior and item.prior.distribution == "Normal" == plain.priors[name].distribution:
                scaled = {key: float(value.evaluate({})) for key, value in plain.priors[name].arguments}
                for key, value in item.prior.arguments:
                    if value.kind == "name" and value.value in self.hyper:
                        found[value.value] = scaled[key] * (_NARROWER if key == "sigma" else 1.0)
        return found

    def _guess(self, name: str) -> float:
        parameter = self.design.layout.free[name].parameter
        return float(self.design.guesses.values.get(parameter, 0.5)) ** (1 / SPREADS.get(name, 1.0))

    def _allows(self, hyper: Mapping[str, float]) -> bool:
        try:
            return bool(replace(self.design, hyper=hyper).priors)
        except SpecError:
            return False

    def _valid_start(self, design: Design) -> dict[str, float]:
        trials = itertools.islice(itertools.product(_TRIALS, repeat=len(self.hyper)), 3**6)
        for hyper in (dict(zip(self.hyper, own, strict=True)) for own in trials):
            if self._allows(hyper):
                return hyper
        _ = replace(design, hyper=dict.fromkeys(self.hyper, _TRIALS[0])).priors  # this raises, with the cause
        raise AssertionError

    def _support(self, name: str) -> str:
        """Find out by trial whether a name may be negative, or above 1."""
        if self._allows(self.start | {name: -0.7}):
            return "real"
        is_share = self._allows(self.start | {name: 0.999}) and not self._allows(self.start | {name: 1.001})
        return "unit" if is_share else "positive"

    def _under(self, model: Model) -> Design:
        old = self.design.encoder
        encoder = Encoder(plan_of(model), old.response, old.learnt)
        return Design(model, self.design.table, encoder, self.design.rows, SpecLayout(encoder), notes=self.design.notes)

    def on(self, table: Table, missing: str) -> "Unknowns":
        """Give the same unknowns for other rows, with the same transforms, levels and default priors."""
        other = copy.copy(self)
        other.design = make_design(self.design.model, table, missing, learnt=self.design.encoder.learnt)
        return other

    def _with_fixed(self, values: Mapping[str, float]) -> Model:
        model = self.design.model
        return _changed(model, fixed={**model.fixed, **{name: float(values[name]) for name in self.own}})

    def design_at(self, values: Mapping[str, float]) -> Design:
        """Give the design with these numbers."""
        design = self._under(self._with_fixed(values)) if self.own else self.design
        return replace(design, hyper={name: values[name] for name in self.hyper})

    def model_at(self, values: Mapping[str, float]) -> Model:
        """Give the spec with these numbers written into it."""

        def number(found: re.Match[str]) -> str:
            value = float(values[found[0].strip("`")])
            return f"({value!r})" if np.signbit(value) else repr(value)

        names = "|".join(map(re.escape, self.hyper))
        pattern = re.compile(rf"`(?:{names})`|(?<![\w.`])(?:{names})(?![\w`]|\s*[=(\[])")
        priors = {key: pattern.sub(number, text) for key, text in self.design.model.priors.items()}
        return _changed(self._with_fixed(values), priors=priors)
