"""What a model learnt from its training rows, as a plain record and back."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modinf_pymc._data.design import Design
from modinf_pymc._data.learnt import Grouping, Learnt
from modinf_pymc._data.matrix import Matrix
from modinf_pymc._data.table import Table
from modinf_pymc._spec.plan import Plan
from modinf_pymc._spec.prior import parse_prior
from modinf_pymc._store.misread import MISREAD, MisreadMatrix


def learnt_record(learnt: Learnt) -> dict[str, Any]:
    """Give the transforms, levels and labels."""
    return {
        "terms": {name: matrix.saved() for name, matrix in learnt.matrices.items()},
        "offsets": {name: [matrix.saved() for matrix in own] for name, own in learnt.offsets.items()},
        "groups": [{"terms": own.matrix.saved(), "levels": own.levels} for own in learnt.groupings],
        "labels": learnt.labels,
        "misread": MISREAD in learnt.doubts,
    }


def read_learnt(record: Mapping[str, Any], plan: Plan, table: Table) -> Learnt:
    """Undo `learnt_record`."""
    kind = MisreadMatrix if record["misread"] else Matrix
    matrices, offsets, groupings, groups = {}, {}, [], iter(record["groups"])
    for name, predictor in plan.with_labels(record["labels"]).predictors.items():
        side = predictor.side
        make = functools.partial(Matrix, has_cuts=True) if predictor.has_cuts else kind
        matrices[name] = make(side.terms, table, None, record["terms"][name])
        pairs = zip(side.written_offsets if record["misread"] else side.offsets, record["offsets"][name], strict=True)
        offsets[name] = [kind([(factor,)], table, None, saved) for factor, saved in pairs]
        for term, saved in zip(side.groups, groups, strict=False):
            groupings.append(Grouping(name, term, kind(term.terms, table, None, saved["terms"]), saved["levels"]))
    return Learnt(matrices, offsets, groupings, record["labels"], doubts=(MISREAD,) if record["misread"] else ())


def with_default_priors(design: Design, saved: Mapping[str, str]) -> Design:
    """Put the saved default priors in force, without scaling any to the data again."""
    defaults = {name for name, item in design.layout.free.items() if item.prior is None}
    # They are resolved as if the user had given them.
    layout = copy.copy(design.layout)
    layout.free = {
        name: replace(item, prior=parse_prior(saved[name])) if name in defaults else item
        for name, item in layout.free.items()
    }
    priors = replace(design, layout=layout).priors
    return replace(design, inherited={name: replace(own, is_default=name in defaults) for name, own in priors.items()})
