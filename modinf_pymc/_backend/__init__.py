"""One PyMC model for each spec and its rows, and all that is computed from it. PyMC is imported on first use."""
