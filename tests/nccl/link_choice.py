"""Compare the model of NCCL's choice of interfaces with what the library does.

`python -m tests.nccl.link_choice [COUNT [FIRST_SEED]]` tries many seeded hosts. CI tries a few.
"""

import json
import random
import re
import sys
import tempfile
from collections import Counter
from typing import NamedTuple

from tests.jobs.kinds import output_of, start
from tests.lab.network import Lab
from tests.nccl.cluster import add_network, gpu_nodes, nccl_outcome, plain_nccl
from tests.nccl.layouts import Card, in_sysfs, in_topology_file

SPEEDS = (1, 10, 10, 25, 40, 50, 100, 200)
PLACES = ((None,), (0,), (0, True), (1,))
MODEL = """
import json
from netdiag.core.deadline import Deadline
from netdiag.engine.host.live import LiveSystem
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.nccl.channels import must_use_one_of
from netdiag.integrations.frameworks.nccl.integration import Nccl
prediction = Nccl().predict(LiveSystem(Deadline(9)), JobSpec())
plans = prediction.channel_plans
fewest = min(plan.channels for plan in plans)
print(json.dumps({
    link.interface: "sure" if must_use_one_of([link.address], plans, fewest) else "possible"
    for link in prediction.links
    if any(link.address in plan.addresses for plan in plans)
}))
"""


class Hardware(NamedTuple):
    cards: tuple[Card, ...]
    version: str = "current"
    compute: int = 8
    # With None, a topology file describes the host.
    pcie_generation: int | None = 4


def drawn(seed):
    draw = random.Random(seed)
    first = draw.choice(SPEEDS)
    speeds = [
        first,
        *(draw.choice([first, draw.choice(SPEEDS)]) for _ in range(draw.randint(1, 2))),
    ]
    cards = tuple(Card(speed, *draw.choice(PLACES)) for speed in speeds)
    version, compute = draw.choice(["current", "old"]), draw.choice([8, 9, 10])
    return Hardware(cards, version, compute, draw.choice([3, 4, 5, None]))


def verdicts(lab, hardware):
    """For each interface, what the model says, and whether the library lays a channel over it."""
    cards = {f"eth{number}": card for number, card in enumerate(hardware.cards)}
    nodes = gpu_nodes(lab, 2, hardware.version)
    for number in range(1, len(cards)):
        add_network(nodes, f"eth{number}", f"10.{number}.0")
    for node in nodes:
        if hardware.pcie_generation:
            in_sysfs(node, cards, hardware.pcie_generation)
        else:
            in_topology_file(node, cards)
    variables = {"NCCL_RUNTIME_CONNECT": 0, "NCCL_DEBUG": "INFO", "NCCL_NVLS_ENABLE": 0}
    job = plain_nccl(2, COLLECTIVES=0, STANDIN_COMPUTE=hardware.compute, **variables)
    workers = start(job, nodes)
    assert nccl_outcome(workers, 30) == "ran", output_of(workers[0])[-2000:]
    used = set(re.findall(r"\[receive\] via NET/Socket/(\d+)", workers[0].out))
    assert used
    model = json.loads(nodes[0].python(MODEL))
    return {name: (model.get(name, "unused"), name[3:] in used) for name in cards}


def is_wrong(verdict):
    return verdict in (("sure", False), ("unused", True))


def main(count=200, first_seed=0):
    tally = Counter()
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
            results = verdicts(lab, drawn(seed))
        tally.update(results.values())
        if any(map(is_wrong, results.values())):
            print(seed, drawn(seed), results, file=sys.stderr, flush=True)
    for (said, is_used), interfaces in sorted(tally.items()):
        print(f"| {said} | {'used' if is_used else 'not used'} | {interfaces} |")
    return any(map(is_wrong, tally))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
