"""`preflight --manifest`: read the jobs that a Kubernetes manifest would start."""
