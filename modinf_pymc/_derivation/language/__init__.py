"""Read a claim: its forms, and the names that it may use."""
