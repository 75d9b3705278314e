"""How long each step of a meeting may take. docs/preflight.md explains the main figures."""

from netdiag.core.evidence import LONGEST_WAIT_ON_A_GUESS

# A job outlasts an outage of 8 s. TCP doubles its pauses, so the next packet may take 13 s.
OUTAGE_SECONDS = 20.0
# For more nodes, once there are enough, or once the job is known to be broken.
GRACE_SECONDS = 3.0
# For the node that runs the leader's command, when one with another command has come.
SECONDS_FOR_THE_SAME_COMMAND = 1.0
SECONDS_BETWEEN_NOTES = 10.0
SECONDS_BETWEEN_TICKS = 0.25
SECONDS_TO_EXPLAIN = 1.5
# The timeout where only a guess makes netdiag wait. The leader may take its grace after that.
SECONDS_ON_A_GUESS = LONGEST_WAIT_ON_A_GUESS - GRACE_SECONDS
# For nodes of another allocation, which would have been started at the same time.
SECONDS_FOR_A_JOB_TOO_LARGE = 8.0
