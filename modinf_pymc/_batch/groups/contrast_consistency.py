"""Find the coefficients whose names mean one thing in one group and something else in another.

Each group learns its own levels and transforms. So ``day[T.Sat]`` is Saturday less Friday in one group, and Saturday
less Monday in a group that has no Fridays. The standard is the coding of all the fitted groups' rows together.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.groups.keys import Groups
from modinf_pymc._data.design import Design, make_design, model_table, response_gaps
from modinf_pymc._data.learnt import learn_labels
from modinf_pymc._data.matrix import Matrix
from modinf_pymc._data.table import Table, make_table, without_gaps
from modinf_pymc._diagnostics import Diagnostics, diagnostic, listed
from modinf_pymc._spec.factor import Factor
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc._spec.plan import Plan
from modinf_pymc._terms._base import Interaction, term_name
from modinf_pymc.errors import DataError

# What follows a category's text in the name of a contrast, as against the name of one level's own mean.
_CONTRAST = r"\[(?:[TSHD]\.|\.[LQC]\]|\^\d)"
_USES_EVERY_LEVEL = re.compile(r"(?:, |=)(?:contr\.)?(?:sum|helmert|diff|poly)\b", re.IGNORECASE)
_NAMES_ITS_REFERENCE = re.compile(r"(?:, |=)(?:Treatment|contr\.treatment)\([^)]")
_TRANSFORM = re.compile(r"\b(center|scale|standardize|days|poly|bs|cr|cs|cc)\(")
_SHIFTS = ("center", "days")  # these move the origin, and leave their own slope as it is
_LEARNS_NOTHING = re.compile(
    r"poly\(.*True\)$"  # raw powers
    r"|(?:scale|standardize)\((?=.*center=[-\dF])(?=.*scale=[\dF])"
    r"|(?:bs|cr|cs|cc)\((?=.*knots=\[)(?=.*lower_bound=[-\d])(?=.*upper_bound=[-\d])(?!.*(?:df|constraints)=)"
)

type Kind = tuple[tuple[str, ...], ...]  # of a group: each column of labels, with the labels that it has there


@dataclass(frozen=True)
class Recoding:
    """How one group differs: a note for it, and for each parameter that means something else, why."""

    notes: Diagnostics
    reasons: Mapping[str, str]


@dataclass(frozen=True)
class _Column:
    """A column of a design matrix, with the names of the parameters that belong to it."""

    term: Interaction
    factors: frozenset[Factor]  # its numbers and its contrasts
    every_level: frozenset[Factor]  # its categories that have a column for each level, as in ``0 + day``
    parameters: tuple[str, ...]


@dataclass(frozen=True)
class _Coding:
    """One design matrix of one group. `terms` also holds its offsets."""

    terms: Sequence[Interaction]
    columns: Sequence[_Column]
    levels: Mapping[str, pd.Index]  # by the text of each category

    def affected(self, factor: Factor, moved: Collection[Factor]) -> Iterator[str]:
        """Name the parameters whose meaning changes with the coding of `factor`, one of those that have `moved`.

        They are those of its terms, and those of the lower terms that absorb the change: in ``y ~ z + x * day``, a
        new reference day changes the intercept and the slope of x, but not that of z.
        """
        for term in self.terms:
            if factor not in term or self._has_every_level(term, factor):
                continue
            steady = {other for other in term if other not in moved and other.text not in self.levels}
            for column in self.columns:
                if steady <= column.factors and self._absorbs(column, term, factor):
                    yield from column.parameters

    def _has_every_level(self, term: Interaction, factor: Factor) -> bool:
        own = [column for column in self.columns if column.term == term]
        return bool(own) and all(factor in column.every_level for column in own)

    def _absorbs(self, column: _Column, term: Interaction, factor: Factor) -> bool:
        outside = column.factors - set(term)
        if factor.text in self.levels:
            return not outside
        if _only_transform(factor) in _SHIFTS:
            return not outside and factor not in column.factors
        # A curve in x can absorb a change in any other, as x does for I(center(x) ** 2).
        return all(set(other.columns) <= set(factor.columns) for other in outside)


def _only_transform(factor: Factor) -> str | None:
    """Name the transform that a factor is, unless it is a larger expression or holds another."""
    names = _TRANSFORM.findall(factor.text)
    return names[0] if len(names) == 1 and _TRANSFORM.match(factor.text) else None


def _is_named(factor: Factor, suffix: str, column: str) -> bool:
    return re.search(f"(?:^|:){re.escape(factor.text)}{suffix}", column) is not None


def _coding(matrix: Matrix, terms: Sequence[Interaction], parameters: Sequence[tuple[str, ...]]) -> _Coding:
    """Describe a matrix, given the names of the parameters that belong to each of its columns."""
    by_name, columns = {term_name(term): term for term in reversed(terms)}, []
    for name, owner, own in zip(matrix.names, matrix.terms, parameters, strict=True):
        term = by_name[owner]
        categories = {factor for factor in term if factor.text in matrix.levels}
        contrasts = {factor for factor in categories if _is_named(factor, _CONTRAST, name)}
        every_level = frozenset(factor for factor in categories - contrasts if _is_named(factor, r"\[", name))
        columns.append(_Column(term, frozenset(term) - categories | contrasts, every_level, own))
    return _Coding(terms, columns, matrix.levels)


def _codings(design: Design) -> list[_Coding]:
    """Describe the matrix of each formula, and that of each term of random effects."""
    found = []
    for name, matrix in design.encoder.matrices.items():
        side = design.plan.predictors[name].side
        by_column = list(zip(*(component[name] for component in design.layout.slots), strict=True))
        coding = _coding(matrix, [*side.terms, *((offset,) for offset in side.offset.factors)], by_column)
        if design.plan.family.ordered:  # its cut points take the place of an intercept
            cuts = tuple(own for own in design.layout.slots[0].get("cut", ()) if own in design.names)
            coding = replace(coding, columns=[*coding.columns, _Column((), frozenset(), frozenset(), cuts)])
        found.append(coding)
    for grouping, effects in zip(design.encoder.groupings, design.layout.effects, strict=True):
        by_column = [(sd, *names) for sd, names in zip(effects.sds, effects.names, strict=True)]
        for pair, name in zip(itertools.combinations(range(len(by_column)), 2), effects.correlations, strict=False):
            for i in pair:
                by_column[i] += (name,)
        found.append(_coding(grouping.matrix, grouping.terms, by_column))
    return found


def _factors(plan: Plan) -> list[Factor]:
    terms: list[Interaction] = []
    for predictor in plan.predictors.values():
        terms += [*predictor.side.terms, predictor.side.offset.factors]
        terms += [term for group in predictor.side.groups for term in group.terms]
    return list(dict.fromkeys(itertools.chain(*terms)))


def _learns_levels(factor: Factor, table: Table) -> bool:
    is_labels = factor.text in table.columns and not table.is_numeric(factor.text)
    return (factor.is_category or is_labels) and factor.levels is None


def _learns_numbers(factor: Factor) -> bool:
    is_given = _only_transform(factor) and _LEARNS_NOTHING.match(factor.text)
    return factor.learns and not factor.is_category and not is_given


def _fitted_rows(model: Model, table: Table) -> Table:
    """Leave out the rows that a fit leaves out: those with a gap, or with a weight of 0."""
    table, response = model_table(model, table)
    table, _ = without_gaps(table, response_gaps(table, response), "drop")
    return table.take(np.flatnonzero(table.numbers(model.weights))) if model.weights else table


def _values_differ(factor: Factor, tables: Collection[Table], weights: str | None) -> bool:
    """Tell whether the groups give a transform different values to learn from. Their order does not count."""

    def digest(table: Table) -> int:
        values = pd.DataFrame({name: table.columns[name] for name in factor.columns})
        counts = table.numbers(weights).astype(np.uint64) if weights else np.uint64(1)
        return int((pd.util.hash_pandas_object(values, index=False).to_numpy() * counts).sum())

    digests = map(digest, tables)
    first = next(digests)
    return any(other != first for other in digests)


def _reference(column: str, table: Table, levels: Sequence[pd.Index]) -> Any:
    """Give the first of all the levels that the groups have."""
    later = {level for own in levels for level in own[1:]}
    firsts = [own[0] for own in levels if own[0] not in later] or [levels[0][0]]
    order: Any = ()
    with suppress(DataError):  # the column holds numbers in some groups and text in others
        order = table.take(np.flatnonzero(pd.notna(table.columns[column]))).levels(column)
    candidates = set(firsts)
    return next((level for level in order if level in candidates), firsts[0])


def _labels(levels: Sequence[Any]) -> str:
    return listed([f"'{level}'" for level in levels])


def _level_changes(factor: Factor, table: Table, levels: Mapping[Kind, pd.Index | None]) -> dict[Kind, str]:
    """Say how each kind of group codes a category, where that differs. Its `levels` are None if it has numbers."""
    known = {kind: own for kind, own in levels.items() if own is not None}
    if len(known) < len(levels):
        return {
            kind: f"{factor.text} is a number in other groups, but here a category with the reference level '{own[0]}'"
            for kind, own in known.items()
        }
    if _USES_EVERY_LEVEL.search(factor.text):
        n_levels = len(set().union(*known.values()))
        return {
            kind: f"{factor.text} has only {len(own)} of the data's {n_levels} levels here: {_labels(list(own))}"
            for kind, own in known.items()
            if len(own) < n_levels
        }
    if _NAMES_ITS_REFERENCE.search(factor.text):
        return {}
    reference = _reference(factor.columns[0], table, list(known.values()))
    return {
        kind: f"The reference level of {factor.text} is '{own[0]}' here, since this group has no '{reference}'"
        for kind, own in known.items()
        if own[0] != reference
    }


def _changes(
    factor: Factor, model: Model, table: Table, tables: Collection[Table], codings: Mapping[Kind, list[_Coding]]
) -> dict[Kind, str]:
    """Say how each kind of group codes a factor, where that differs."""
    if _learns_numbers(factor):
        differ = _values_differ(factor, tables, model.weights)
        return dict.fromkeys(codings, f"{factor.text} is learnt from this group's own rows") if differ else {}
    levels = {
        kind: next((coding.levels[factor.text] for coding in own if factor.text in coding.levels), None)
        for kind, own in codings.items()
    }
    return _level_changes(factor, table, levels) if any(own is not None for own in levels.values()) else {}


def _recoding(codings: Sequence[_Coding], changes: Mapping[Factor, str]) -> Recoding:
    sentences, reasons = [], dict[str, str]()
    for factor, change in changes.items():
        names = list(dict.fromkeys(name for coding in codings for name in coding.affected(factor, changes)))
        if not names:
            continue
        sentences.append(diagnostic("other_coding", change=change, parameters=names))
        cause = "is learnt within each group" if _learns_numbers(factor) else "lacks a level that its coding rests on"
        reasons = dict.fromkeys(names, f"{factor.text} {cause}") | reasons
    return Recoding(tuple(sentences), reasons)


def _kind(plan: Plan, factors: Sequence[Factor], table: Table) -> Kind:
    """Give all that the names of a group's parameters depend on: the labels that its columns have."""
    columns = [factor.columns[0] for factor in factors if _learns_levels(factor, table)]
    columns += [name for term in plan.terms if term is not plan.serial for name in term.by]
    return tuple((name, *map(repr, table.levels(name))) for name in columns)


def _compare(model: Model, factors: Sequence[Factor], table: Table, tables: Mapping[int, Table]) -> dict[int, Recoding]:
    """Compare the groups' codings of `factors`. One group of each kind is enough to build the matrices for."""
    kinds = {i: _kind(plan_of(model), factors, rows) for i, rows in tables.items()}
    examples = {kinds[i]: rows for i, rows in tables.items()}
    codings = {kind: _codings(make_design(model, rows)) for kind, rows in examples.items()}
    changes: dict[Kind, dict[Factor, str]] = {kind: {} for kind in codings}
    for factor in factors:
        for kind, change in _changes(factor, model, table, tables.values(), codings).items():
            changes[kind][factor] = change
    found = {kind: _recoding(codings[kind], changes[kind]) for kind in codings}
    return {i: found[kind] for i, kind in kinds.items() if found[kind].reasons}


def _other_references(model: Model, table: Table, tables: Mapping[int, Table]) -> dict[int, Recoding]:
    """Find the groups that lack the label which a multinomial regression's coefficients are measured against."""
    plan, name = plan_of(model), plan_of(model).columns[0]
    labels = {i: learn_labels(plan, rows, name)[0] for i, rows in tables.items()}
    reference, found = _reference(name, table, list(labels.values())), {}
    for i, own in labels.items():
        if own[0] != reference:
            note = diagnostic("other_reference_label", column=name, label=own[0], reference=reference)
            found[i] = Recoding(
                (note,), dict.fromkeys(make_design(model, tables[i]).names, f"{name} lacks its reference label")
            )
    return found


def _learning_factors(model: Model | CustomModel, table: Table) -> list[Factor]:
    return [item for item in _factors(plan_of(model)) if _learns_levels(item, table) or _learns_numbers(item)]


def _learns_reference(model: Model | CustomModel) -> bool:
    plan = plan_of(model)
    return plan.family.labelled and bool(plan.predictors) and not (plan.family.ordered or plan.options["levels"])


def may_be_recoded(model: Model | CustomModel, table: Table) -> bool:
    """Tell whether a model learns anything from a group that could change what its coefficients mean."""
    return bool(_learning_factors(model, table) or _learns_reference(model))


def find_recodings(
    model: Model | CustomModel, table: Table, groups: Groups, fitted: Collection[int]
) -> dict[int, Recoding]:
    """Find, by its number, each of the `fitted` groups in which some parameter has a meaning of its own."""
    if isinstance(model, CustomModel) or len(fitted) < 2 or not may_be_recoded(model, table):
        return {}
    return recodings_among(model, ((i, groups.group(table, i)) for i in sorted(fitted)))


def _examples(model: Model, groups: Iterable[tuple[int, Table]]) -> tuple[dict[int, Table], dict[int, int]]:
    """Keep the rows of a few groups that between them show every difference, and say which stands for each group."""
    plan, tables, stands_for = plan_of(model), dict[int, Table](), {}
    firsts: dict[Any, int] = {}
    alike = [item for item in _factors(plan) if _learns_numbers(item)]  # so far, these have had the same values
    for i, rows in groups:
        rows = _fitted_rows(model, rows)
        labels = tuple(rows.levels(plan.columns[0])) if _learns_reference(model) else ()
        stands_for[i] = firsts.setdefault((_kind(plan, _factors(plan), rows), labels), i)
        first = next(iter(tables.values()), rows)
        differing = [item for item in alike if _values_differ(item, [first, rows], model.weights)]
        alike = [item for item in alike if item not in differing]
        if stands_for[i] == i or differing:
            tables[i] = rows
    return tables, stands_for


def recodings_among(model: Model, groups: Iterable[tuple[int, Table]]) -> dict[int, Recoding]:
    """Do the work of `find_recodings` on numbered groups, which need not all fit in memory."""
    tables, stands_for = _examples(model, groups)
    if len(tables) < 2:
        return {}
    table = make_table(pd.concat([rows.frame() for rows in tables.values()]))
    factors = _learning_factors(model, table)
    found = _compare(model, factors, table, tables) if factors else {}
    for i, own in (_other_references(model, table, tables) if _learns_reference(model) else {}).items():
        found[i] = Recoding(own.notes + found[i].notes, {**found[i].reasons, **own.reasons}) if i in found else own
    return {i: found[example] for i, example in stands_for.items() if example in found}
