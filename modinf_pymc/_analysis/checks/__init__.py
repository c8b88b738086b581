"""Residuals, goodness of fit, and likelihood-ratio tests."""
