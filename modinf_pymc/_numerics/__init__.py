"""Numerical routines on arrays, each written once. Nothing here knows of models or data."""
