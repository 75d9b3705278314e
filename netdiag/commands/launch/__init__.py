"""Start workers on changing hosts, with a tracker, and keep them going."""
