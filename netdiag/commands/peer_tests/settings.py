"""Which tests between the nodes the user has asked for. Preflight and `fleet` pass this whole."""

from typing import NamedTuple


class PeerTests(NamedTuple):
    # Test every pair of nodes, and not only each node's neighbours and the leader.
    mesh: bool = False
    # Measure the throughput.
    bandwidth: bool = False
    # A node that is slower than this many bits a second fails.
    min_bandwidth: float | None = None
