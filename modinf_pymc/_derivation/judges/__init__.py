"""Compare each kind of claim with its true value."""
