"""Label switching: tell a mixture's components apart by the rows that they hold.

Each draw's components are matched to those of one pivot, as in the method of Papastamoulis and Iliopoulos (2010), with
probabilities of membership in the place of allocations.
"""

import numpy as np
from scipy import optimize, special

from modinf_pymc._data.components import exchangeable, locations, relabelled
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import chunks
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._reference.likelihood import scipy_distribution

MAX_ROWS = 300  # evenly spaced ones are enough to tell which component is which
SWITCHED = 0.05  # the share of draws from which the order of the locations counts as uncertain


def _memberships(design: Design, values: np.ndarray) -> np.ndarray:
    """Give the probabilities as components by draws by rows."""
    rows = design.rows.take(np.unique(np.linspace(0, design.rows.n - 1, MAX_ROWS).astype(int)))
    found = np.nan_to_num(special.softmax(scipy_distribution(design, values, rows).joint_terms(), axis=0))
    return found * np.sqrt(rows.counts)


def _places(design: Design, values: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """Give for each draw the pivot's component that each of its own agrees with most."""
    target, places = _memberships(design, pivot[None])[:, 0], []
    for part in chunks(len(values), MAX_ROWS * design.plan.components):
        agreements = np.einsum("jdn,kn->djk", _memberships(design, values[part]), target)
        places += [optimize.linear_sum_assignment(own, maximize=True)[1] for own in agreements]
    return np.array(places)


def matched(design: Design, values: np.ndarray, pivot: np.ndarray, *, priors: bool) -> np.ndarray:
    """Number the components in each row of `values` as the pivot's are, unless the model itself tells them apart."""
    if not exchangeable(design, priors=priors):
        return values
    return relabelled(design, values, _places(design, values, pivot))


def numbered_draws(design: Design, draws: np.ndarray, pivot: np.ndarray) -> tuple[np.ndarray, Diagnostics]:
    """Number a posterior's components, and give any note.

    Clusters of vectors need not differ in their first column, so they are matched, and then numbered by their mean
    location. Other components are sorted by location in each draw, which gives the ordered posterior.
    """
    if not exchangeable(design):
        return relabelled(design, draws), ()
    if design.plan.family.columns:
        draws = matched(design, draws, pivot, priors=True)
        return relabelled(design, draws, np.tile(locations(design, draws).mean(axis=0), (len(draws), 1))), ()
    draws = relabelled(design, draws)
    places = _places(design, draws[:: max(1, len(draws) // 400)], pivot)
    switched = 1 - np.unique(places, axis=0, return_counts=True)[1].max() / len(places)
    if switched < SWITCHED:
        return draws, ()
    return draws, (diagnostic("label_switching", share=switched),)
