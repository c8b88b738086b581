"""Find the maximum of a likelihood or a posterior density, and diagnose it."""
