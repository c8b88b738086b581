"""Models with group effects, for ML and MAP: they hand their effects to the integrator in `latent`."""
