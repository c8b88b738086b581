"""Take in the PyMC model that a `CustomModel` builds."""
