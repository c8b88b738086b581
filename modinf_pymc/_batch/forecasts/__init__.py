"""Predict each group's new rows."""
