"""Model specs, and the two small languages that they are written in: priors and formulas."""
