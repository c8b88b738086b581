"""The true values that claims are held to."""
