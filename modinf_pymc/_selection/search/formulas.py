"""From a spec to those of its models with fewer terms."""

from collections.abc import Iterable, Sequence
from typing import Any

from modinf_pymc._data.matrix import Matrix
from modinf_pymc._spec.formula import RightSide, parse_formula
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._spec.syntax import Names, quoted, tokenize
from modinf_pymc._terms._base import Interaction, term_name
from modinf_pymc._terms.groups import GroupTerm
from modinf_pymc.errors import SpecError, suggest


def _named_terms(text: Any, terms: Sequence[Interaction]) -> list[Interaction]:
    """Find the terms that one entry of `keep` names: by its name, or as a formula would write them."""
    if not isinstance(text, str):
        raise SpecError(f"keep must hold the names of terms, not {text!r}.")
    if name := Names(map(term_name, terms)).find(text):
        return [term for term in terms if term_name(term) == name]
    try:
        side = parse_formula(f"y ~ 0 + {text}")[1]
    except SpecError:
        side = None
    named = {frozenset(term) for term in side.terms} if side else set()
    if not named or not named <= set(map(frozenset, terms)):
        names = [term_name(term) for term in terms]
        raise SpecError(f"keep names {text!r}, which is no term of the formula. {suggest(text, names)}")
    return [term for term in terms if frozenset(term) in named]


def kept_terms(side: RightSide, keep: Any) -> list[Interaction]:
    """List the terms that are always in: the intercept, a smooth's slope, those in `keep`, and their lower terms."""
    terms = side.terms
    texts = keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    named = [(), *side.implied, *(term for text in texts for term in _named_terms(text, terms))]
    return [term for term in terms if any(set(term) <= set(own) for own in named)]


def _term_text(term: Interaction) -> str:
    return ":".join(factor.text if factor.tree else quoted(factor.text) for factor in term)


def _summands(terms: Sequence[Interaction]) -> list[str]:
    texts = [_term_text(term) for term in terms if term]
    if () not in terms:
        return ["0", *texts]
    return texts or ["1"]


def _group_text(group: GroupTerm) -> str:
    bar = "|" if group.correlated else "||"
    return f"({' + '.join(_summands(group.terms))} {bar} {':'.join(map(quoted, group.by))})"


def _left_side(formula: str) -> str:
    words = [word for _, word in tokenize(formula, "formula")]
    return "".join(", " if word == "," else word for word in words[: words.index("~")])


class ModelWriter:
    """Writes a spec with some of its `optional` terms, and without the priors of the others."""

    def __init__(self, model: Model, matrix: Matrix, optional: Sequence[Interaction]) -> None:
        self._spec = model.to_dict()
        main, *self._further = [model.formula] if isinstance(model.formula, str) else model.formula or ()
        side = next(iter(plan_of(model).predictors.values())).side
        self._intercept = [()] * (side.fixed.has_cuts or () in side.terms)
        self._left, self._implied = _left_side(main), side.implied
        self._rest = [f"offset{factor.text.removeprefix('I')}" for factor in side.offset.factors]
        self._rest += [_group_text(group) for group in side.groups]
        self._rest += [term.text for term in side.others]
        by_name = {term_name(term): term for term in optional}
        pairs = zip([*matrix.names, *matrix.terms], [*matrix.terms, *matrix.terms], strict=True)
        self._owners = {name: by_name.get(term) for name, term in pairs}
        self._names = Names(self._owners)
        for key in model.fixed:
            if term := self._owner(key):
                raise SpecError(f"{key!r} is fixed, so its term cannot be searched. Add {term_name(term)!r} to keep.")

    def _owner(self, key: str) -> Interaction | None:
        """Give the optional term that a prior or fixed value is for. Its key may end in a component or a label."""
        while (name := self._names.find(key)) is None:
            if not key.rstrip("` ").endswith("]"):
                return None
            key = key.rpartition("[")[0]
        return self._owners[name]

    def formula(self, terms: Sequence[Interaction]) -> str:
        """Write the main formula."""
        written = [*self._intercept, *(own for own in terms if own not in self._implied)]
        return f"{self._left} ~ {' + '.join([*_summands(written), *self._rest])}"

    def model(self, terms: Sequence[Interaction]) -> Model:
        """Write the whole spec."""
        priors = {key: text for key, text in self._spec.get("priors", {}).items() if self._owner(key) in (None, *terms)}
        return Model.from_dict(self._spec | {"formula": [self.formula(terms), *self._further], "priors": priors})
