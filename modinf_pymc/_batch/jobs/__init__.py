"""What a job is, the tasks that it comes to, and the records of those."""
