"""Parameters that mean different things in the models of an average. They have no average, so they get NaN."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.design import Design
from modinf_pymc._diagnostics import Diagnostics, diagnostic, listed
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY
from modinf_pymc._selection.aliases import aliased


def meaning_notes(bounds: Sequence[BoundModel]) -> Diagnostics:
    """Say where only the user knows what the parameters mean."""
    if len(bounds) == 1 or all(bound.plan.parameters for bound in bounds):
        return ()
    return (diagnostic("matched_by_name"),)


def _means(design: Design, parameter: str, eta: np.ndarray) -> np.ndarray:
    """Give the response's mean where one parameter's predictor is `eta`, at two arbitrary values of the others."""
    plan = design.plan
    values = {item.name: np.array([[0.3], [0.4]]) + 2 * (item.support != "unit") for item in plan.parameters}
    link = plan.predictors[parameter].link if parameter in plan.predictors else "identity"
    values |= {item.name: np.full((2, 1), 5) for item in plan.parameters if item.support == "count"}
    values |= LINKS[link].apply(parameter, eta, NUMPY)
    return np.broadcast_to(plan.family.mean(plan.family.native(values)), (2, len(eta)))


def _effect_on_mean(design: Design, parameter: str, *, is_slope: bool) -> Hashable:
    """Say what a number does to the mean, where that is free of the family. Otherwise give None.

    So a slope is a log ratio of means in a Poisson, gamma or Weibull regression alike, while their intercepts differ.
    """
    plan = design.plan
    if design.encoder.labels is not None or plan.family.columns or plan.components > 1 or design.model.truncate:
        return None
    eta = np.array([0.2, 0.5, 0.7])
    means = _means(design, parameter, eta)
    is_the_mean = np.allclose(means[0], means[1]) and np.ptp(means[0]) > 0
    if is_slope and (is_the_mean or len(plan.predictors) == 1):
        if np.allclose(np.diff(means), np.diff(eta)):
            return "difference"
        if np.allclose(np.diff(np.log(means)), np.diff(eta)):
            return "log ratio"
    return tuple(means[0].round(9)) if is_the_mean else None


def _form(design: Design, parameter: str) -> Hashable:
    """Give all that a parameter's meaning may depend on, besides the columns."""
    plan = design.plan
    labels = None if design.encoder.labels is None else tuple(design.encoder.labels)
    link = plan.predictors[parameter].link if parameter in plan.predictors else None
    return plan.family.name, design.model.zeros, plan.components, design.encoder.response.transform, labels, link


def _by_form(designs: Sequence[Design]) -> list[str]:
    """Name the numbers whose meaning changes with the family or the link. Models that lack a number have no say."""
    owners = defaultdict(list)
    for design in designs:
        for name, item in design.layout.free.items():
            for entry in item.entries or (name,):
                owners[entry].append((design, item.parameter, item.kind in ("coefficient", "sd")))
    found = []
    for name, each in owners.items():
        if len({_form(design, parameter) for design, parameter, _ in each}) > 1:
            effects = {_effect_on_mean(design, parameter, is_slope=slope) for design, parameter, slope in each}
            if len(effects) > 1 or None in effects:
                found.append(name)
    return found


def _by_columns(designs: Sequence[Design], *, with_offsets: bool) -> list[str]:
    """Name the coefficients whose columns other models' columns, or their offsets, can stand in for."""
    columns: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    widest = 0
    for design in designs:
        for parameter, predictor in design.plan.predictors.items():
            matrix = design.rows.get("matrix", parameter)
            own = columns[predictor.prefix + "|" + predictor.suffix]
            own |= dict(zip(design.layout.slots[0][parameter], matrix.T, strict=True))
            widest = max(widest, matrix.shape[1])
    if with_offsets:
        first, *others = (_main_offset(design) for design in designs)
        changes = {(offset - first).tobytes(): offset - first for offset in others if (offset != first).any()}
        columns["|"] |= {f"offset {i}": change for i, change in enumerate(changes.values())}
    return [name for own in columns.values() if own for name in aliased(own, widest)]


def _main_offset(design: Design) -> np.ndarray:
    arrays = design.rows.arrays.items()
    offsets = [own for key, own in arrays if key.kind == "offset" and key.owner == design.plan.family.predicted]
    return offsets[0] if offsets else np.zeros(len(design.table))


def _causes(designs: Sequence[Design]) -> dict[str, str]:
    """Give each parameter that has no average, with the cause."""
    recoded = _by_columns(designs, with_offsets=False)
    by_offset = "The models differ in their offsets, and so in what this coefficient adds to."
    by_coding = (
        f"The models code the same predictors in different ways, so the averages of {listed(recoded)} mix different "
        "meanings. Write those terms alike in every model."
    )
    by_form = "The models differ in family, link or order of labels, so this may not mean the same in each."
    causes = dict.fromkeys(_by_columns(designs, with_offsets=True), by_offset)
    return causes | dict.fromkeys(recoded, by_coding) | dict.fromkeys(_by_form(designs), by_form)


def without_mixed_meanings(
    table: pd.DataFrame, bounds: Sequence[BoundModel], reads: Mapping[str, Collection[str]]
) -> pd.DataFrame:
    """Blank the rows of a table of intervals that read such a parameter. `reads` has the parameters of each name."""
    designs = [bound.spec_design for bound in bounds if bound.plan.parameters]
    if len(designs) < 2 or not any(reads.values()):
        return table
    causes = _causes(designs)
    names_by_cause = defaultdict(list)
    for name, parameters in reads.items():
        if mixed := sorted(causes.keys() & set(parameters)):
            names_by_cause[causes[mixed[0]]].append(name)
    for cause, names in names_by_cause.items():
        rows = table.index.get_level_values("name").isin(names)
        table.loc[rows, table.select_dtypes("number").columns] = np.nan
        note = diagnostic("no_average", parameters=names, cause=cause)
        table.loc[rows, ["notes", "codes"]] = [str(note), note.code]
        table.attrs["notes"].append(note)
    return table
