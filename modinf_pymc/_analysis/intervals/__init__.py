"""Intervals and p-values: each method, and the choice among them."""
