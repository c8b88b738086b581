"""Priors that are learnt from all groups."""
