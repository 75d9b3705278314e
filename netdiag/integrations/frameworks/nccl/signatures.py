"""The log lines by which `explain` recognises a failure of NCCL."""

from netdiag.core import causes
from netdiag.integrations.signature import HOST, PORT, Fatality, Signature, Weight

SIGNATURES = (
    Signature(
        "interface found",
        r"no socket interface found|No usable listening interface found|Socket : no interface",
        causes.NO_INTERFACE,
        Weight.MISCONFIGURED,
        "NCCL WARN Bootstrap : no socket interface found",
        "NCCL INFO Bootstrap : Using eth0:10.0.0.1<0>",
    ),
    Signature(
        "interface found",
        r"No IP interface found",
        causes.NO_INTERFACE,
        Weight.MISCONFIGURED,
        "NCCL WARN NET/IB : No IP interface found.",
        "NCCL INFO NET/IB : No device found.",
        fatality=Fatality.WARNING,
    ),
    Signature(
        "onnect",
        rf"(?i:connect) to {HOST}<{PORT}>.* (failed|returned (?!.*retrying))",
        causes.UNREACHABLE,
        Weight.NO_CONNECTION,
        "NCCL WARN socketPollConnect: Connect to 10.0.0.2<44317> returned 113(No route to host)",
        "NCCL INFO socketPollConnect: connect to 10.0.0.2<44317> returned Connection refused,"
        " retrying (1/34)",
        dials_peer=True,
    ),
    Signature(
        "onnect",
        r"(Call to connect|socket\w+Connect:? (connect|poll\(\))|connect) "
        r"(returned|failed|timeout).*(exceeded|timed out|refused|No route)(?!.*retrying)|"
        r"socketStartConnect: exceeded",
        causes.UNREACHABLE,
        Weight.VAGUE,
        "NCCL WARN socketPollConnect: connect returned Connection refused, exceeded error "
        "retry count (35)",
        "NCCL INFO Call to connect returned Connection refused, retrying",
    ),
    Signature(
        "retrying",
        r"NCCL INFO .*onnect.* returned .*(refused|timed out|No route).*retrying",
        causes.UNREACHABLE,
        Weight.VAGUE,
        "NCCL INFO Call to connect returned Connection timed out, retrying",
        "NCCL INFO Connected all rings",
        fatality=Fatality.WARNING,
    ),
    Signature(
        "is neither AF_INET",
        r"ncclSocketInit: connecting to address",
        causes.NO_INTERFACE,
        Weight.NO_CONNECTION,
        "NCCL WARN ncclSocketInit: connecting to address  with family 0 is neither AF_INET(2)"
        " nor AF_INET6(10)",
        "NCCL INFO NCCL_SOCKET_FAMILY set by environment to AF_INET",
    ),
    Signature(
        "ot completion",
        rf"Got completion (from peer {HOST}<\d+> )?with (error|status)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<47702> with error 12, opcode 0",
        "NCCL INFO NET/IB : Using [0]mlx5_0:1/RoCE",
        advice="Check the cables, and on RoCE check NCCL_IB_GID_INDEX. To see whether RDMA is at "
        "fault, run once with NCCL_IB_DISABLE=1.",
    ),
    Signature(
        "Call to ibv_",
        r"Call to ibv_(reg_\w+|create_[cq][pq]\w*) failed",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory",
        "NCCL INFO Call to ibv_query_ece failed with error Operation not supported",
        claim="RDMA could not register memory or make a queue",
        advice="Lift the limit on locked memory: `ulimit -l unlimited`, or `--ulimit "
        "memlock=-1` with Docker.",
    ),
    Signature(
        "Call to ibv_",
        r"Call to ibv_(modify_qp|post_\w+|alloc_pd) failed(?!.*retrying)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN Call to ibv_modify_qp failed with error Network is unreachable",
        "NCCL INFO Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34",
    ),
    Signature(
        "NET/IB",
        r"NET/IB ?: .*(async fatal event|communicator encountered a fatal error)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/IB : mlx5_0:1 async fatal event on QP (0x7f): local access violation",
        "NCCL WARN NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)",
    ),
    Signature(
        "NET/OFI",
        r"NET/OFI .*(completed with error|[Uu]nable to (register memory|write to endpoint)|"
        r"Couldn't open)",
        causes.RDMA,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/OFI Request 0x7f completed with error. RC: 103. Error: Unreachable remote",
        "NCCL WARN NET/OFI aws-ofi-nccl initialization failed",
        advice="With EFA, the security group must allow all traffic from and to itself.",
    ),
    Signature(
        "NET plugin",
        r"Failed to initialize any NET plugin",
        causes.NO_INTERFACE,
        Weight.NO_CONNECTION,
        "NCCL WARN Failed to initialize any NET plugin",
        "NCCL INFO NET/Plugin: Could not find: libnccl-net.so. Using internal network plugin.",
        claim="NCCL found no network, or not the one that NCCL_NET names",
    ),
    Signature(
        "/dev/shm/nccl",
        r"(?i:failed to extend|error while \w+( to)? shared memory segment) "
        r"/dev/shm/nccl(?!.*No such file)",
        causes.SHARED_MEMORY,
        Weight.OWN_FAILURE,
        "NCCL WARN Error: failed to extend /dev/shm/nccl-q7ZbTe to 9637892 bytes",
        "NCCL INFO Allocated 9637892 bytes of shared memory in /dev/shm/nccl-q7ZbTe",
    ),
    Signature(
        "shared memory segment",
        r"Error while creating shared memory segment nccl-",
        causes.SHARED_MEMORY,
        Weight.OWN_FAILURE,
        "NCCL WARN Error while creating shared memory segment nccl-shm-recv-1 (size 9637888)",
        "NCCL INFO Channel 00 : 0[0] -> 1[1] via direct shared memory",
    ),
    Signature(
        "wrong type",
        r"socket\w*: wrong type \d+ != \d+",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN socketFinalizeAccept: wrong type 4 != 3",
        "ValueError: wrong type for the learning rate",
        claim="the nodes chose different transports, as when only some have RDMA",
    ),
    Signature(
        "ismatch",
        r"Bootstrap Root : mismatch in|Mismatched NCCL version",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN Bootstrap Root : mismatch in rank count from procs 8 : 16",
        "NCCL INFO NCCL_IGNORE_NET_MISMATCH set by environment to 1",
    ),
    Signature(
        "NET/",
        r"NET/IB : .*(only one link type|incompatible devices|collective mismatch)|"
        r"NET/Socket : .*message truncated",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN NET/IB : Attempted to connect incompatible devices: [0]mlx5_0:1/IB and "
        "[1]mlx5_1:1/RoCE.",
        "NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE",
    ),
    Signature(
        "rank",
        r"Duplicate GPU detected : rank|rank \d+ of \d+ ranks has already checked in",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
        "NCCL INFO comm 0x55 rank 0 nranks 2 - Init COMPLETE",
        claim="two ranks claim the same GPU or the same rank",
        advice="Give each process its own GPU, with torch.cuda.set_device(local_rank).",
    ),
    Signature(
        "Connection",
        rf"(Connection closed by remote peer|Call to recv from) {HOST}<\d+>|"
        r"NET/Socket : Connection closed by remote",
        causes.PEER_DIED,
        Weight.ECHO,
        "NCCL WARN socketProgress: Connection closed by remote peer n2<38215>",
        "NCCL INFO Connection to proxy localRank 0 -> connection 0x7f",
    ),
    Signature(
        "remote process",
        r"NCCL error.*remote process exited or there was a network error|ncclRemoteError: ",
        causes.PEER_DIED,
        Weight.FAINT,
        "DistBackendError: NCCL error: remote process exited or there was a network error",
        "Waiting for the remote process to start",
    ),
    Signature(
        "Watchdog caught",
        r"Watchdog caught collective operation timeout",
        causes.COLLECTIVE_TIMEOUT,
        Weight.STALL,
        "[Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2214)",
        "[Rank 2] NCCL watchdog thread started, timeout 600000 ms",
    ),
    Signature(
        "Cuda failure",
        r"Cuda failure (\d+ )?'",
        causes.NOT_NETWORK,
        Weight.OWN_FAILURE,
        "NCCL WARN Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
        "NCCL INFO cudaDriverVersion 12040",
        claim="not the network: CUDA failed",
    ),
)
