"""Run a job's tasks on workers, and write and reopen its folder."""
