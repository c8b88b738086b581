"""Questions to a fit: intervals, effects, tests and model checks."""
