"""`python -m benchmarks.slow_nodes [RUNS]`: whom does `--bandwidth` blame on a busy machine?"""

import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.commands.fleet.shaping import FAULTS, blamed, run_fleet, shaped_nodes
from tests.lab.network import Lab

AT_ONCE = 3


def run_seed(seed):
    dice, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
        nodes = shaped_nodes(lab, dice.randint(4, 6))
        expected = fault(dice.sample(nodes, len(nodes)))
        found = blamed(run_fleet(nodes, "--bandwidth", "--timeout=100"))
    if found != expected:
        print(seed, fault.__name__, expected, found, file=sys.stderr)
    return len(found.keys() - expected.keys()), len(expected.keys() & found.keys()), len(expected)


def main(runs=50):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            with ThreadPoolExecutor(AT_ONCE) as pool:
                wrong, found, faulty = map(sum, zip(*pool.map(run_seed, range(runs)), strict=True))
        finally:
            busy.kill()
    print(f"{runs} runs: {wrong} good nodes blamed, {found} of {faulty} faulty nodes named")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
