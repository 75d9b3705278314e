"""`python -m tests.rdma.soft_roce`: a real RDMA device judges the sysfs reader and the GID choice.

It boots Debian's kernel under qemu with no network, adds a Soft RoCE device on a veth, and records
its sysfs files, `ibv_devinfo`, and whether `ibv_rc_pingpong` works with each GID index. It needs
qemu-system-x86, cpio and apt, runs outside CI, and rewrites fixtures/rdma/soft-roce.json.
"""

import ipaddress
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from netdiag.engine.host.rdma import read_rdma_devices
from netdiag.integrations.frameworks.nccl.transport import choose_transport
from tests.lab.network import ROOT
from tests.rdma.trees import write

BUILD = r"""
kernel=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: //p')
apt-get -qq download "$kernel" busybox-static ibverbs-utils ibverbs-providers libibverbs1 \
    libnl-3-200 libnl-route-3-200
for deb in *.deb; do dpkg -x "$deb" all; done
mkdir -p root/bin root/sbin root/etc root/proc root/sys root/dev root/modules
cp all/bin/busybox all/usr/bin/ibv_devinfo all/usr/bin/ibv_rc_pingpong root/bin/
cp "$(command -v rdma)" root/bin/ && cp "$(command -v ip)" root/sbin/
(cd all && cp -a --parents etc/libibverbs.d usr/lib/x86_64-linux-gnu ../root/)
cp -a all/lib/x86_64-linux-gnu/* root/usr/lib/x86_64-linux-gnu/
ldd root/bin/rdma root/sbin/ip | grep -o '/lib[^ ]*' | xargs -I{} cp -Ln --parents {} root/
for name in crc32_generic udp_tunnel ip6_udp_tunnel ib_core ib_uverbs rdma_rxe veth; do
    cp "$(find all/lib/modules -name "$name.ko")" root/modules/ && echo "$name" >>root/modules/order
done
cp init root/ && chmod +x root/init
(cd root && find . | ../all/bin/busybox cpio -oH newc) >initrd
qemu-system-x86_64 -accel tcg -nic none -m 512 -nographic -no-reboot -kernel all/boot/vmlinuz-* \
    -initrd initrd -append 'console=ttyS0 loglevel=1 panic=-1'
"""
GUEST = r"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
for name in $(cat /modules/order); do insmod /modules/$name.ko; done
/sbin/ip link set lo up; /sbin/ip link add v0 up type veth peer name v1; /sbin/ip link set v1 up
/sbin/ip address add 10.52.8.13/24 dev v0; /sbin/ip address add fd00::13/64 dev v0 nodad
rdma link add rxe0 type rxe netdev v0; sleep 3; echo
port=/sys/class/infiniband/rxe0/ports/1
for file in $port/state $port/link_layer $port/rate $port/gids/? $port/gid_attrs/*/? \
    /sys/class/infiniband_verbs/*/ibdev
do text=$(cat $file 2>/dev/null) && echo "FILE $file $text"; done
for file in /dev/infiniband/*; do echo "FILE $file "; done
ibv_devinfo -v | grep -E 'hca_id|state:|link_layer|GID' | sed 's/^/DEVINFO /'
for index in 1 2 5; do
    timeout 30 ibv_rc_pingpong -g $index -n 5 -p 1800$index >/dev/null 2>&1 & sleep 2
    timeout 30 ibv_rc_pingpong -g $index -n 5 -p 1800$index 127.0.0.1 >/dev/null 2>&1
    echo "PINGPONG $index $?"
done
poweroff -f
"""


def record(folder):
    (folder / "init").write_text(GUEST)
    done = subprocess.run(
        ["sh", "-ec", BUILD],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert "PINGPONG" in done.stdout, done.stdout[-3000:] + done.stderr[-3000:]
    return {
        "files": dict(re.findall(r"^FILE /(\S+) (.*)", done.stdout, re.M)),
        "ibv_devinfo": [
            " ".join(line.split()) for line in re.findall(r"^DEVINFO (.*)", done.stdout, re.M)
        ],
        "ibv_rc_pingpong_works": {
            i: s == "0" for i, s in re.findall(r"^PINGPONG (\d) (\d+)", done.stdout, re.M)
        },
    }


def check(recorded, folder):
    """What netdiag and the verbs tools disagree on."""
    write(folder, recorded["files"])
    (device,) = devices = read_rdma_devices(str(folder))
    (port,), listing = device.ports, "\n".join(recorded["ibv_devinfo"])
    works = recorded["ibv_rc_pingpong_works"]

    def used(**settings):
        return choose_transport(devices, settings.get, lambda _: True, (2, 27)).ports[0]

    real_gids = re.findall(r"GID\[ *(\d+)\]: (\S+), RoCE v(\d)", listing)
    agreements = {
        "name": f"hca_id: {device.name}\n" in listing,
        "state": f"state: PORT_{port.state} " in listing,
        "link layer": f"link_layer: {port.link_layer}\n" in listing,
        "GIDs": [(g.index, ipaddress.ip_address(g.address), g.version) for g in port.gids]
        == [(int(i), ipaddress.ip_address(a), int(v)) for i, a, v in real_gids],
        "the chosen GID works": works[str(used().gid_index)],
        "it is IPv4": used().gid.address == "::ffff:10.52.8.13",
        "an empty GID fails": used(NCCL_IB_GID_INDEX="5").gid is None and not works["5"],
    }
    return [what for what, agrees in agreements.items() if not agrees]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        recorded = record(Path(scratch))
        (ROOT / "fixtures/rdma").mkdir(exist_ok=True)
        (ROOT / "fixtures/rdma/soft-roce.json").write_text(json.dumps(recorded, indent=1) + "\n")
        sys.exit(", ".join(check(recorded, Path(scratch) / "tree")) or 0)
