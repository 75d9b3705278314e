"""All that netdiag knows about NCCL. `integration.py` declares it, and the rest model it."""
