"""Check formulas that were derived by hand, and calibrate posteriors, against the compiled model."""
