"""Score forecasts of rows that are already known."""
