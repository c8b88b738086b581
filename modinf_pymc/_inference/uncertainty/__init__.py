"""The sampling uncertainty of a point estimate."""
