"""Kubernetes manifests, and the pods, names and variables that they would give."""
