"""Build the PyMC model of a `Model`."""
