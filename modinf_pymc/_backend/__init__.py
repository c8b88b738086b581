"""From a bound model to PyMC log densities, compiled once for each structure. PyMC is imported on first use."""
