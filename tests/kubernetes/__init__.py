"""The tests on a real Kubernetes share one cluster, which ends with this package."""
