import random
from itertools import pairwise

import pytest

from netdiag.engine.protocols import rabit
from tests.commands.tracker.wire import framed, hello, message

HELLO = rabit.Hello(0, -1, "a")


def decoded(pieces):
    decoder, messages = rabit.Decoder(), []
    try:
        for piece in pieces:
            decoder.feed(piece)
            while (found := decoder.next_message()) is not None:
                messages.append(found)
    except rabit.ProtocolError as error:
        messages.append(str(error))
    return messages


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (message(cmd=1, port=1, error_port=65535), rabit.Start(1, 65535)),
        (message(cmd=2, unknown="ignored"), rabit.Shutdown()),
        (message(cmd=3, msg="why", code=-1), rabit.WorkerError("why", -1)),
        (framed(rb'{"cmd":4,"msg":"C:\users\\x \u00e9\\u"}'), rabit.Print("C:\\users\\x é\\u")),
        (framed(b'{"cmd":4,"msg":"\xff\x01"}'), rabit.Print("\ufffd\x01")),
    ],
)
def test_commands_whole_byte_by_byte_and_with_more_after(data, expected):
    stream = hello("a") + data

    assert decoded([stream]) == decoded(bytes([byte]) for byte in stream) == [HELLO, expected]
    assert type(decoded([stream])[1]) is type(expected)
    assert decoded([stream + b"x"]) == [HELLO, expected, "sent more after its command"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"GET / HTTP/1.1\r\n", "spoke HTTP"),
        (b"\x16", "magic number"),
        (rabit.MAGIC + rabit.INT32.pack(1 << 28), "outside 1 to 8,192"),
        (rabit.MAGIC + rabit.INT32.pack(-2), "outside 1 to"),
        (rabit.MAGIC + framed(b"[" * 8000), "not JSON"),
        (rabit.MAGIC + framed(b"[]"), "not a JSON object"),
        (rabit.MAGIC + message(rank=True, world_size=1, task_id=""), "`rank`"),
        (hello() + message(cmd=1, port=1), "`error_port`"),
        (hello() + message(cmd=1, port=70000, error_port=1), "outside 1-65535"),
        (hello() + message(cmd=9), "unknown command"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, reason):
    assert reason in decoded([data])[-1]


def test_any_bytes_in_any_pieces_give_the_same_messages():
    rng = random.Random(3)
    outcomes = set()
    for _ in range(3000):
        stream = bytearray(
            hello("a") + message(cmd=rng.randint(1, 4), port=1, error_port=2, msg="m", code=0)
        )
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(stream))
            stream[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        cuts = [0, *sorted(rng.sample(range(len(stream)), rng.randint(0, 8))), len(stream)]
        whole = decoded([stream])
        assert decoded(stream[start:end] for start, end in pairwise(cuts)) == whole
        outcomes.add(type(whole[-1]) if whole else None)
    assert len(outcomes) >= 6
