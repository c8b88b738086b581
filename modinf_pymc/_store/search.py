"""A search as a plain record, and back. Its models are fitted again when a prediction first needs them."""

from typing import Any

import numpy as np

from modinf_pymc._data.design import make_design
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._selection.search.result import Members, Search
from modinf_pymc._selection.search.run import make_scorer
from modinf_pymc._selection.search.space import Space
from modinf_pymc._spec.model import Model
from modinf_pymc._store.fits import read_spec, read_table, table_record
from modinf_pymc._terms._base import term_name

_FIELDS = ("by", "method", "model_prior", "g", "n_models", "steps", "seed")


def search_record(result: Search) -> dict[str, Any]:
    """Give the largest model, its rows, and what was found."""
    scorer, included = result._members.scorer, result._included
    space = scorer.space
    return {
        "fingerprint": space.design.table.fingerprint(),
        "spec": space.design.model.to_dict(),
        "status": result.status,
        **{name: getattr(result, name) for name in _FIELDS},
        "keep": [term_name(term) for term in space.kept if term],
        "optional": [term_name(term) for term in space.terms],
        "included": included,
        "sample": result._members.sample,
        "table": result.table,
        "terms": result.summary()[["inclusion", "inclusion_se"]],
        "coefficients": result.mean.to_frame().join(result.sd),
        "check": scorer.score(included[:1])["log_weight"].copy(),
        "data": table_record(space.design.table),
    }


def read_search(record: dict[str, Any], given: Any) -> Search:
    """Undo `search_record`, and check that the best model still gets its score."""
    model = read_spec(record["spec"], given)
    assert isinstance(model, Model)
    space = Space(make_design(model, read_table(record["data"])), record["keep"])
    scorer, table = make_scorer(space, record["by"], record["g"]), record["table"]
    order = [record["optional"].index(term_name(term)) for term in space.terms]
    included, sample = record["included"][:, order], record["sample"][:, order]
    notes = tuple(record["findings"])
    if not np.allclose(scorer.score(included[:1])["log_weight"], record["check"], rtol=1e-6, atol=1e-6):
        notes += (diagnostic("changed_score"),)
    return Search(
        **{name: record[name] for name in _FIELDS},
        _diagnostics=notes,
        _weights=table["probability"].to_dict(),
        _members=Members(scorer, included, table["probability"], sample),
        _table=table,
        _included=included,
        _terms=record["terms"],
        _coefficients=record["coefficients"],
    )
