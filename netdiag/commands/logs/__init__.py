"""Find the cause of a job's failure in its logs."""
