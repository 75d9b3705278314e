"""Expanding a range of hosts takes time in proportion to its size."""

import timeit

from benchmarks.measure import Ratio, medians
from netdiag.engine.cluster.hosts import parse_host_list


def run(lab):
    def expand(count):
        return lambda: timeit.timeit(lambda: parse_host_list(f"gpu[1-{count}]"), number=1)

    many, few = medians(5, expand(100_000), expand(10_000))
    yield Ratio("a range of 100,000 hosts", many, "10,000", few, 15)
