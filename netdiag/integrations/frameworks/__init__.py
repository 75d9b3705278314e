"""One file for each framework, with all that netdiag knows about it."""
