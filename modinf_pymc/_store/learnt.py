"""What a model learnt from its training rows, as a plain record and back."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modinf_pymc._data.design import Design
from modinf_pymc._data.learnt import Learnt, Source
from modinf_pymc._data.table import Table
from modinf_pymc._spec.plan import Plan
from modinf_pymc._spec.prior import parse_prior
from modinf_pymc._store.misread import MISREAD, MisreadSource


def learnt_record(learnt: Learnt) -> dict[str, Any]:
    """Give the transforms, levels and labels."""
    sections: dict[str, Any] = {"terms": {}, "offsets": {}, "groups": []}
    for term in sorted(learnt.terms, key=lambda term: 0 if term.is_single else term.owner):  # lists go by number
        if term.is_single:
            sections[term.section][term.owner] = term.record()
        else:
            sections.setdefault(term.section, []).append(term.record())
    return sections | {"labels": learnt.labels, "misread": MISREAD in learnt.doubts}


def read_learnt(record: Mapping[str, Any], plan: Plan, table: Table) -> Learnt:
    """Undo `learnt_record`."""
    source = MisreadSource(table, None) if record["misread"] else Source(table, None)
    terms = source.learn(plan.with_labels(record["labels"]), record)
    return Learnt(terms, record["labels"], doubts=(MISREAD,) if record["misread"] else ())


def with_default_priors(design: Design, saved: Mapping[str, str]) -> Design:
    """Put the saved default priors in force, without scaling any to the data again."""
    defaults = {name for name, item in design.layout.free.items() if item.prior is None}
    # They are resolved as if the user had given them.
    layout = copy.copy(design.layout)
    layout.free = {
        name: replace(item, prior=parse_prior(saved[name])) if name in defaults else item
        for name, item in layout.free.items()
    }
    return replace(design, inherited=replace(design, layout=layout).priors)
