"""Caps on input and load. docs/limits.md states each of them."""

# A hosts file of 100,000 lines is about 6 MiB.
MAX_FILE_BYTES = 16 * 1024 * 1024

# Well above the node count of the largest machines, which is about 160,000.
MAX_ENDPOINTS = 250_000

# dnsmasq forwards 150 queries at once, and each lookup sends two (A and AAAA).
MAX_LOOKUPS_IN_FLIGHT = 64

# A trace costs several times the CPU of a lookup, and names in one list fail in the same way.
MAX_TRACES_OF_A_KIND = 8

# A year. Larger waits overflow the timeouts of locks and sockets.
MAX_SECONDS = 365 * 24 * 3600

# What the tracker reads from a stranger. A hello is about 100 bytes, with Dask's long task ids.
MAX_GREETING_BYTES = 8 * 1024

# What it reads from one of the job's workers: printed text, or an error with its stack.
MAX_MESSAGE_BYTES = 4 * 1024 * 1024

# Open connections beyond one for each worker. Past it, the oldest unfinished handshake goes.
MAX_SPARE_CONNECTIONS = 1024

# A handshake is one round trip, but a starved or swapping worker can stall inside it.
HANDSHAKE_SECONDS = 30.0

# Addresses times ports in one `probe`: every port of one host.
MAX_PROBES = 65_536

# Sockets that a probe holds at once. With its other files, that is within the usual limit of 1,024.
MAX_PROBES_IN_FLIGHT = 900

# What a probe reads from a port: enough for the headers of an HTTP answer.
MAX_ANSWER_BYTES = 4096

# Slots on one host, and lines in a host file that repeats a host for each slot.
MAX_SLOTS = 1_000_000

# `preflight --mesh` makes N x N connections, and its verdict holds as many results.
MAX_MESH_NODES = 256

# What `launch` and `wrap` hold back of a line. A longer one is passed on in pieces.
MAX_LINE_BYTES = 256 * 1024

# A snapshot holds the hosts file, and every query for its endpoints.
MAX_SNAPSHOT_BYTES = 64 * 1024 * 1024

# Where no own name of this host is in a job's list. Each node may ask, so DNS gets N x N queries.
MAX_HOSTS_LOOKED_UP = 256

# What the tracker holds back for a reader of its log that has stopped. Later lines are dropped.
MAX_UNREAD_LOG_BYTES = 16 * 1024 * 1024

# `fleet` holds an ssh, srun or kubectl process for each host, of 5 to 50 MiB.
MAX_FLEET_HOSTS = 2048

# Logins that `fleet` begins at once. It takes fewer while a jump host turns some away.
MAX_LOGINS_AT_ONCE = 32

# Files in the folders that `explain` reads. More is a whole file system, and not one job.
MAX_LOG_FILES = 100_000

# Of a node's own addresses, those that it reports to a leader or saves in a view.
MAX_REPORTED_ADDRESSES = 64
