"""`python -m benchmarks.nccl_versions FOLDER...`: which versions of NCCL can run one job together?

Each folder comes from `pip install --no-deps --target FOLDER nvidia-nccl-cu12==VERSION`. Give them
in the order of their versions. Each runs with itself, and with the next two in both roles.
"""

import sys
import tempfile
from pathlib import Path

from netdiag.integrations.frameworks.nccl.version import can_work_together, parse_version
from tests.jobs.kinds import start
from tests.lab.network import Lab
from tests.nccl.cluster import gpu_nodes, nccl_outcome, plain_nccl, use_version


def version_in(folder):
    (metadata,) = Path(folder).glob("nvidia_nccl*.dist-info")
    return metadata.stem.partition("-")[2]


def outcome_with(folders):
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        nodes = gpu_nodes(lab, 2)
        for node, folder in zip(nodes, folders, strict=True):
            use_version(node, Path(folder).resolve())
        return nccl_outcome(start(plain_nccl(2, COLLECTIVES=3), nodes), seconds=4)


def main(*folders):
    wrong = 0
    print("| rank 0 | rank 1 | the job | netdiag stops it |\n|---|---|---|---|")
    for position, first in enumerate(folders):
        for second in folders[position : position + 3]:
            for pair in dict.fromkeys([(first, second), (second, first)]):
                versions = list(map(version_in, pair))
                outcome = outcome_with(pair)
                stops = can_work_together(*map(parse_version, versions)) is False
                wrong += stops == (outcome == "ran")
                print(
                    "|", " | ".join([*versions, outcome, "yes" if stops else "no"]), "|", flush=True
                )
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
