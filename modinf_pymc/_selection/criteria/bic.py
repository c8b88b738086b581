"""Schwarz's Bayesian information criterion: k log n - 2 loglik."""

from modinf_pymc._selection.criteria._information import InformationCriterion


class BIC(InformationCriterion):
    title = "BIC"
    rank = 30


CRITERION = BIC()
