"""Functions of a fit's parameters, with their values and slopes."""
