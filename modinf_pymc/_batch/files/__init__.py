"""Read a job's data files."""
