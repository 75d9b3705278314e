"""Argument parsing: one thin module for each command."""

import time

# This runs before typer loads, so that a command's deadline covers its start-up too.
STARTED = time.monotonic()
