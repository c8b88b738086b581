"""A PyMC model's graphs as functions of arrays, for many problems or points in one pass."""
