"""Checks turn facts into findings. Each finding is defined once, beside its check."""
