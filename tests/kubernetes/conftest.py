import itertools

import pytest

from tests.lab import kubernetes
from tests.lab.needs import need_module, need_program, need_root

NUMBERS = itertools.count()


@pytest.fixture(scope="package")
def cluster():
    need_root(), need_program("micromamba"), need_module("torch")
    with kubernetes.cluster():
        yield


@pytest.fixture
def ns(cluster, tmp_path):
    """A new name for each test, since DNS caches what it was asked."""
    namespace = kubernetes.Namespace(f"ml{next(NUMBERS)}", tmp_path)
    yield namespace
    namespace.close()
