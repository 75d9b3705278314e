"""How long each step of a meeting may take. docs/preflight.md explains the main figures."""

from netdiag.core.evidence import LONGEST_WAIT_ON_A_GUESS

# A job outlasts an outage of 8 s. TCP doubles its pauses, so the next packet may take 13 s.
OUTAGE_SECONDS = 20.0
# The leader waits this long for more nodes, once it has enough or knows that the job is broken.
GRACE_SECONDS = 3.0
# If a node with another command has come, the leader waits this long for one with its own.
SECONDS_FOR_THE_SAME_COMMAND = 1.0
SECONDS_BETWEEN_NOTES = 10.0
SECONDS_BETWEEN_TICKS = 0.25
SECONDS_TO_EXPLAIN = 1.5
# This is the timeout where only a guess makes netdiag wait. The leader may add GRACE_SECONDS.
SECONDS_ON_A_GUESS = LONGEST_WAIT_ON_A_GUESS - GRACE_SECONDS
# Nodes of another allocation get only this long, since they would have started at the same time.
SECONDS_FOR_A_JOB_TOO_LARGE = 8.0
