"""Active tests of a port or a path. Outcomes are data, like every other fault of a network."""
