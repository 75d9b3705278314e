"""Slurm: the variables of a job, the queue, and srun as a way to reach its nodes."""
