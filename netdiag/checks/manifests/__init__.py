"""Checks of the pods that a manifest would give. They put the usual checks at its lines."""
