"""Put a question to any result, and lay the answers out as one table."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._analysis.intervals import of_draws, of_estimate
from modinf_pymc._analysis.intervals.of_estimate import Options
from modinf_pymc._analysis.quantities.quantity import Answer, Quantity, Question
from modinf_pymc._calls import choice, chosen_seed, share, whole
from modinf_pymc._diagnostics import Diagnostic, Diagnostics, as_codes, as_text, diagnostic, messages
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.fit import Fit
from modinf_pymc.errors import SpecError

NUMBERS = ("estimate", "stderr", "lower", "upper", "p_value", "df")
_ALL_METHODS = (*of_estimate.METHODS["an ML estimate"], *of_draws.METHODS)


def status_notes(result: Fit) -> Diagnostics:
    """Carry what is wrong with a fit into an answer."""
    fits, notes = [fit for _, fit in result._weighted_fits], result._cautions()
    if statuses := sorted({fit.status for fit in fits} - {"ok"}):
        notes += (diagnostic("from_status", status=" and ".join(statuses)),)
    return tuple(dict.fromkeys([*notes, *next(filter(None, (fit._cautions() for fit in fits)), ())]))


def checked_options(prob: Any, method: Any, cluster: Any, replicates: Any, seed: Any) -> Options:
    """Check the options that do not depend on the result."""
    method = None if method is None else choice(method, "method", _ALL_METHODS)
    return Options(share(prob, "prob"), method, cluster, whole(replicates, "replicates", 2), chosen_seed(seed))


@singledispatch
def answers(result: Fit, question: Question, options: Options) -> list[tuple[Quantity, list[Answer]]]:
    """Answer from draws or a closed form, mixed by the models' weights."""
    kind = result._noun
    if options.method not in (None, *of_draws.METHODS):
        raise SpecError(f"method={options.method!r} does not suit {kind}. Use 'central' or 'hdi'.")
    if options.cluster is not None:
        raise SpecError(f"cluster is for point estimates, not for {kind}. Give the model a group effect: (1 | g).")
    fits = result._weighted_fits
    drawn = of_draws.DrawnAnswers(fits, options.prob, options.method or "central", options.seed)
    each = zip(*(question(fit._bound) for _, fit in fits), strict=True)
    return [(quantities[0], [drawn.answer(quantities)]) for quantities in each]


@answers.register
def _of_estimate(result: Estimate, question: Question, options: Options) -> list[tuple[Quantity, list[Answer]]]:
    estimated = of_estimate.EstimateAnswers(result, options)
    return [(quantity, estimated.answers(quantity)) for quantity in question(result._bound)]


def _rows(quantity: Quantity, answers: Sequence[Answer], shared: Diagnostics) -> tuple[pd.DataFrame, list[Diagnostic]]:
    size, said = len(quantity.labels), [*shared, *quantity.notes]
    numbers, methods = np.empty((len(NUMBERS), size)), np.empty(size, object)
    notes, codes = np.full(size, as_text(said), object), np.full(size, as_codes(said), object)
    for answer in answers:
        ends = map(quantity.finished, (answer.estimate, answer.lower, answer.upper))
        answer.estimate, answer.lower, answer.upper = ends
        numbers[:, answer.entries], methods[answer.entries] = [getattr(answer, name) for name in NUMBERS], answer.method
        undefined = np.isnan(answer.estimate)
        remarks = [(marked & ~undefined, note) for marked, note in answer.remarks]
        for marked, note in [*remarks, (undefined, diagnostic("undefined_quantity"))]:
            if marked.any():
                notes[answer.entries[marked]] += f" {note}"
                codes[answer.entries[marked]] += f" {note.code}"
                names = dict.fromkeys(str(quantity.labels[i][0]) for i in answer.entries[marked])
                said.append(note.within(f"{', '.join(list(names)[:8])}{', ...' if len(names) > 8 else ''}: "))
    texts = {"notes": [own.strip() for own in notes], "codes": [own.strip() for own in codes]}
    return pd.DataFrame(dict(zip(NUMBERS, numbers, strict=True)) | {"method": list(methods)} | texts), said


def for_the_user(table: pd.DataFrame) -> pd.DataFrame:
    """Leave a table's diagnostics as text alone."""
    table.attrs["notes"] = messages(table.attrs["notes"])
    return table.drop(columns="codes")


def ask(
    result: Fit, question: Question, options: Options, levels: Sequence[str], notes: Diagnostics = ()
) -> pd.DataFrame:
    """Give the table, whose index has these `levels`. Its ``attrs`` hold every note once, and the seed."""
    found, shared = answers(result, question, options), (*status_notes(result), *notes)
    parts = [_rows(quantity, own, shared) for quantity, own in found]
    table = pd.concat([frame for frame, _ in parts], ignore_index=True)
    labels = [label for quantity, _ in found for label in quantity.labels]
    columns = [pd.Index([label[i] for label in labels], tupleize_cols=False) for i in range(len(levels))]
    table.index = pd.MultiIndex.from_arrays(columns, names=levels) if levels[1:] else columns[0].rename(levels[0])
    table.attrs = {"notes": list(dict.fromkeys(note for _, said in parts for note in said)), "prob": options.prob}
    table.attrs["seed"] = options.seed
    return table
