"""Many groups at once: `fit_many` in memory, and jobs that keep their work on disk."""
