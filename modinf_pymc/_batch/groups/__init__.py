"""Split a table into groups, and fit a model to each."""
