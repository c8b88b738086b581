"""A group as a time series: its times, its response, and simple forms of a forecast."""
