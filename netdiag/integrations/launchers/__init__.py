"""One file for each program that starts a job, or that stands in front of one that does."""
