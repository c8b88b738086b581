"""From a spec and a table to checked rows, named parameters and resolved priors. Nothing here imports PyMC."""
