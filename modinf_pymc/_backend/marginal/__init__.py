"""The likelihood of a model with its group effects integrated out."""
