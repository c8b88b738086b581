"""Small-sample degrees of freedom for intervals and tests."""
