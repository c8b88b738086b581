"""Probabilistic model inference on PyMC."""
