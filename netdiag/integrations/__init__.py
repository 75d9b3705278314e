"""All that netdiag knows about each framework, launcher and scheduler, in one file for each."""
