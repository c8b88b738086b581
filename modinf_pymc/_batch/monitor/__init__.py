"""Keep each night's forecasts, score them when their rows arrive, and notice drift."""
