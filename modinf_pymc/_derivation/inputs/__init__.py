"""The data and parameter values that claims are tried on."""
