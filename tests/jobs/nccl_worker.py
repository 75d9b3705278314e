"""One rank of a real NCCL job, on the stand-in for CUDA in the folder STANDINS.

Like torch, it takes NCCL from the Python package, and reads MASTER_ADDR, MASTER_PORT, RANK and
WORLD_SIZE. It runs COLLECTIVES all-reduces, or runs until the file `step` in its folder says "end".
That file can also hold the rank up, with "sleep" or "compute".
"""

import ctypes
import os
import socket
import sys
import threading
import time
from pathlib import Path

FLOAT32, SUM, IN_PROGRESS = 7, 0, 7
# This is enough to use several channels, and the most that the stand-in handles.
NUMBERS = 512 * 1024
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def load_libraries():
    # The stand-in's kernel knows only this algorithm and protocol.
    os.environ.update(NCCL_ALGO="Ring", NCCL_PROTO="Simple")
    libc = ctypes.CDLL(None)
    libc.setlinebuf(ctypes.c_void_p.in_dll(libc, "stdout"))  # A killed rank keeps NCCL's log.
    standins = Path(os.environ["STANDINS"])
    ctypes.CDLL(str(standins / "libnvidia-ml.so.1"))  # NCCL then finds it by its soname.
    cuda = ctypes.CDLL(str(standins / "libcuda-standin.so"))
    libraries = (Path(folder, "nvidia/nccl/lib/libnccl.so.2") for folder in sys.path)
    nccl = ctypes.CDLL(str(next(filter(Path.exists, libraries))))
    assert cuda.standin_attach(ctypes.c_void_p(nccl._handle))
    nccl.ncclGetErrorString.restype = nccl.ncclGetLastError.restype = ctypes.c_char_p
    return cuda, nccl


def share_through_torch(own_id):
    """Return rank 0's id and what must stay open. ProcessGroupNCCL shares it in this way."""
    import torch.distributed

    store, _, _ = next(torch.distributed.rendezvous("env://"))
    if RANK == 0:
        store.set("nccl-id", own_id)
    return store.get("nccl-id"), store


def share_over_tcp(own_id):
    """The same without torch, which takes seconds to import."""
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if RANK == 0:
        server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        peers = [server.accept()[0] for _ in range(SIZE - 1)]
        for peer in peers:
            peer.sendall(own_id)
        return own_id, (server, peers)
    while True:
        try:
            master = socket.create_connection((host, port))
            return master.recv(len(own_id), socket.MSG_WAITALL), master
        except ConnectionRefusedError:
            time.sleep(0.1)


def next_step():
    """Hold the rank up while the file says so, and then return what it says."""
    while True:
        step = Path("step").read_text() if Path("step").exists() else "reduce"
        if step == "sleep":
            time.sleep(0.2)
        elif step == "compute":
            sum(range(5_000_000))
        else:
            return step


def check(result):
    if result not in (0, IN_PROGRESS):
        text, last = nccl.ncclGetErrorString(result), nccl.ncclGetLastError(None)
        print(f"NCCL error: {text.decode()}\nLast error:\n{last.decode()}", flush=True)
        os._exit(1)


def all_reduce(communicator, data):
    check(
        nccl.ncclAllReduce(data, data, ctypes.c_size_t(NUMBERS), FLOAT32, SUM, communicator, None)
    )
    error = ctypes.c_int()
    while not cuda.standin_progress():
        if "IGNORES_ERRORS" not in os.environ:  # torch's watchdog polls for errors too.
            check(nccl.ncclCommGetAsyncError(communicator, ctypes.byref(error)) or error.value)
        if "SPINS" not in os.environ:  # CUDA spins, which would starve the other tests.
            time.sleep(0.001)


def redial_a_service():
    """A careless client of a metrics server keeps each socket that was refused for a while."""
    while True:
        with socket.socket() as link:
            link.connect_ex((os.environ["MASTER_ADDR"], 9091))
            time.sleep(0.3)


def main():
    if "REDIALS_A_SERVICE" in os.environ:
        threading.Thread(target=redial_a_service, daemon=True).start()
    unique_id, communicator = UniqueId(), ctypes.c_void_p()
    if RANK == 0:
        check(nccl.ncclGetUniqueId(ctypes.byref(unique_id)))
    share = share_through_torch if "--torch-store" in sys.argv else share_over_tcp
    shared_id, _kept_open = share(bytes(unique_id))
    print("met", flush=True)
    if "HELD_BEFORE_INIT" in os.environ:
        next_step()
    unique_id = UniqueId.from_buffer_copy(shared_id)
    check(nccl.ncclCommInitRank(ctypes.byref(communicator), SIZE, unique_id, RANK))
    for _ in range(int(os.environ.get("MORE_GROUPS", 0))):
        check(nccl.ncclCommSplit(communicator, 0, RANK, ctypes.byref(ctypes.c_void_p()), None))
    print("initialised", flush=True)
    data = (ctypes.c_float * NUMBERS)()
    for number in range(int(os.environ.get("COLLECTIVES", sys.maxsize))):
        if next_step() == "end":
            break
        if str(number) == os.environ.get("STUCK_AFTER"):
            print("stuck", flush=True)
            time.sleep(3600)
        all_reduce(communicator, data)
        if number == 0:
            print("running", flush=True)
        time.sleep(float(os.environ.get("PAUSE", 0.1)))
    print("result", flush=True)
    check(nccl.ncclCommDestroy(communicator))


cuda, nccl = load_libraries()
main()
