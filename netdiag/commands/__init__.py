"""What the commands do: gather facts, run the checks on them, and hand back the results."""
