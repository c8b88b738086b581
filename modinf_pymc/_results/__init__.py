"""The frozen results that the public functions return."""
