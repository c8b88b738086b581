"""Find the maximum of a likelihood or a posterior density, judge it, and say what it means."""
