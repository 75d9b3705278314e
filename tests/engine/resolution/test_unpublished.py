"""Which names preflight first asks for in a way that no cache holds against the job."""

import pytest

from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.unpublished import name_in_the_cluster
from tests.lab.pretend import PretendSystem

DOMAIN = "ml.svc.cluster.local"
FILES = {
    "/etc/hosts": f"# Kubernetes-managed hosts file.\n10.0.0.1 j-worker-1.j.{DOMAIN} j-worker-1\n",
    "/etc/resolv.conf": f"search {DOMAIN} svc.cluster.local\nnameserver 10.0.0.53\n",
}


@pytest.mark.parametrize(
    ("name", "full_name"),
    [
        ("j-master-0.j", f"j-master-0.j.{DOMAIN}"),
        ("j-master-0.j.ml.svc", f"j-master-0.j.{DOMAIN}"),
        ("j-master-0", f"j-master-0.{DOMAIN}"),
        ("j-master-0.ml", f"j-master-0.{DOMAIN}"),
        ("Head.other.svc.cluster.local.", "head.other.svc.cluster.local"),
        ("j-master-0.j.ml.svc.clusterset.local", None),
        ("gpu1", None),
        ("example.org", None),
    ],
)
def test_names(name, full_name):
    config = read_config(PretendSystem(files=FILES, hostname="j-worker-1"))
    assert name_in_the_cluster(name, config) == full_name
