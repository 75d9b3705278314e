"""Stands in for ssh and a healthy host: it takes netdiag's code, and makes up the answers."""

import importlib.util
import json
import os
import sys
import time

name, source = sys.argv[-2], sys.stdin.buffer
address = "10.1.{}.{}".format(*divmod(int(name[1:]), 256))
time.sleep(float(os.environ.get("LOGIN_SECONDS", 0)))
# A host that is named in FIREWALLED accepts no connection.
firewalled = os.environ.get("FIREWALLED", "").split()
print("netdiag-agent", importlib.util.MAGIC_NUMBER.hex(), flush=True)
source.read(int(source.readline().split()[0]))
for line in source:
    request = json.loads(line)
    if request["type"] == "DescribeHost":
        node = dict.fromkeys(("id", "hostname", "machine"), name)
        node |= dict.fromkeys(("source", "leader_at", "seen_as"), address)
        node |= {"port": 1, "min_nodes": 0, "max_nodes": 0}
        reply = {"type": "HostDescribed", "fields": {"node": node}}
    else:
        dials = request["fields"]["requests"]
        results = [{"outcome": "dropped" if d["node"] in firewalled else "ok"} for d in dials]
        reply = {"type": "PeersDialled", "fields": {"results": results}}
    print(json.dumps(reply), flush=True)
