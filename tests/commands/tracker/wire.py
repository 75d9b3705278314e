"""A worker's side of the protocol, written apart from the code under test."""

import json
import socket
import struct

MAGIC = struct.pack("=i", 0xFF99)


def framed(payload):
    return struct.pack("=i", len(payload)) + payload


def message(**fields):
    return framed(json.dumps(fields).encode())


def hello(task_id="stray", rank=0, world_size=-1):
    return MAGIC + message(rank=rank, world_size=world_size, task_id=task_id)


def read_exactly(link, size):
    data = b""
    while len(data) < size:
        if not (piece := link.recv(size - len(data))):
            raise EOFError
        data += piece
    return data


def read_message(link):
    return json.loads(read_exactly(link, struct.unpack("=i", read_exactly(link, 4))[0]))


class FakeWorker:
    """Talks to the tracker over loopback, and never to its peers."""

    def __init__(self, port, task_id, address="127.0.0.1"):
        self.tracker, self.task_id, self.address = ("127.0.0.1", port), task_id, address
        self.errors = socket.create_server((address, 0))
        self.errors.settimeout(30)
        self.port = self.errors.getsockname()[1]

    def _send(self, data):
        link = socket.create_connection(self.tracker, 30, (self.address, 0))
        link.sendall(data)
        assert read_exactly(link, 4) == MAGIC
        return link

    def join(self):
        self.link = self._send(
            hello(self.task_id) + message(cmd=1, port=self.port, error_port=self.port)
        )
        self.world_size = read_message(self.link)["world_size"]
        return self

    def ranked(self):
        self.next = read_message(self.link)
        self.rank = (self.next["rank"] - 1) % self.world_size
        self.link.close()
        return self

    def command(self, **fields):
        with self._send(
            hello(self.task_id, self.rank, self.world_size) + message(**fields)
        ) as link:
            link.recv(1)  # the tracker closes once it has read the command

    def abort_signal(self):
        return struct.unpack("=i", read_exactly(self.errors.accept()[0], 4))[0]


def ring(port, *task_ids):
    return [worker.ranked() for worker in [FakeWorker(port, id_).join() for id_ in task_ids]]


def finish(workers):
    for worker in workers:
        worker.command(cmd=2)
