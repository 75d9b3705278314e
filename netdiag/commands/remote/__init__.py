"""Run something on other hosts, through the user's own ssh or scheduler."""
