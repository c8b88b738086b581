"""Initialise and run the No-U-Turn sampler."""
