"""The types and helpers that every package shares."""
