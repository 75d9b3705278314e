def fields_of(job):
    """The fields of a JobSpec and of its groups, for a table's rows to name."""
    groups = job.server._asdict() | job.allocation._asdict() | job.command._asdict()
    return job._asdict() | groups
