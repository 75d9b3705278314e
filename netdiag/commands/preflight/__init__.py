"""Prove that the nodes of a job will find each other, then start the job."""
