"""Akaike's information criterion: 2k - 2 loglik."""

from modinf_pymc._selection.criteria._information import InformationCriterion


class AIC(InformationCriterion):
    title = "AIC"
    rank = 10


CRITERION = AIC()
