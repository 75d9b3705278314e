import struct

import pytest

from netdiag.engine.protocols import tcpstore


@pytest.mark.parametrize(
    "question", [tcpstore.ping(tcpstore.new_nonce()), tcpstore.check("")], ids=["ping", "check"]
)
def test_an_old_store_reads_a_length_that_no_address_space_holds(question):
    assert struct.unpack_from("<Q", question, 1)[0] > 1 << 57
