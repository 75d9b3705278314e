"""The plain values that describe a job and its nodes, as one step hands them to the next."""
