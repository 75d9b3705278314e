"""All that netdiag knows about each framework, in files that are named after it."""
