"""Diagnose one of a scheduler's jobs, whatever its state: `why --job` and `explain --job`."""
