"""The bytes of other programs' protocols, with no I/O."""
