"""The second route: closed forms and quadrature on SciPy, which never import PyMC."""
