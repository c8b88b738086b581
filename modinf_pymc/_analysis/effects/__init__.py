"""Marginal effects and survival curves."""
