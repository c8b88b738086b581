"""Estimation, sampling and prediction."""
