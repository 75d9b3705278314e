"""The errors of programs that netdiag knows only by their logs: LightGBM and Spark."""

from netdiag.core import causes
from netdiag.integrations.signature import (
    OUT_OF_MEMORY,
    PORT,
    Fatality,
    Signature,
    Weight,
)

SIGNATURES = (
    Signature(
        "Binding port",
        rf"Binding port {PORT} failed",
        causes.PORT_IN_USE,
        Weight.MISCONFIGURED,
        "[LightGBM] [Fatal] Binding port 12400 failed",
        "[LightGBM] [Info] Binding port 12400 succeeded",
    ),
    Signature(
        "Connecting to rank",
        r"Connecting to rank \d+ failed",
        causes.UNREACHABLE,
        Weight.VAGUE,
        "[LightGBM] [Warning] Connecting to rank 1 failed, waiting for 200 milliseconds",
        "[LightGBM] [Info] Connected to rank 1",
        fatality=Fatality.WARNING,
    ),
    Signature(
        "Machine list file",
        r"Machine list file doesn't contain the local machine",
        causes.NO_INTERFACE,
        Weight.MISCONFIGURED,
        "LightGBMError: Machine list file doesn't contain the local machine",
        "[LightGBM] [Info] Machine list file has 2 machines",
        claim="no address in LightGBM's list of machines is this host's",
        advice="List the address that `netdiag whoami --address` prints.",
    ),
    Signature(
        "Socket ",
        r"Socket (recv|send) error, ",
        causes.PEER_DIED,
        Weight.ECHO,
        "LightGBMError: Socket recv error, Connection reset by peer (code: 104)",
        "[LightGBM] [Info] Socket timeout is 120 minutes",
    ),
    Signature(
        "failed after",
        r"Cannot assign requested address.*Service '\w+' failed after",
        causes.NO_INTERFACE,
        Weight.MISCONFIGURED,
        "java.net.BindException: Cannot assign requested address: Service 'sparkDriver' "
        "failed after 16 retries",
        "WARN Utils: Service 'sparkDriver' could not bind on a random free port.",
        advice="Set SPARK_LOCAL_IP, or spark.driver.bindAddress, to an address of this host.",
    ),
    Signature(
        "failed after",
        r"Address already in use.*Service '\w+' failed after \d+ retries( \(starting "
        rf"from {PORT})?",
        causes.PORT_IN_USE,
        Weight.MISCONFIGURED,
        "java.net.BindException: Address already in use: Service 'SparkUI' failed after 16 "
        "retries (starting from 4040)!",
        "WARN Utils: Service 'SparkUI' could not bind on port 4040. Attempting port 4041.",
    ),
    Signature(
        "imed out",
        r"Executor heartbeat timed out after|Removing executor \S+ with no recent "
        r"heartbeats: .*timed out",
        causes.PEER_DIED,
        Weight.ECHO,
        "ERROR TaskSchedulerImpl: Lost executor 3 on n2: Executor heartbeat timed out after "
        "130000 ms",
        "INFO Executor: the heartbeat interval is 10 s",
        fatality=Fatality.BY_LEVEL,
    ),
    Signature(
        "memory limits",
        r"killed by YARN for exceeding (physical )?memory limits",
        causes.NOT_NETWORK,
        Weight.OWN_FAILURE,
        "ERROR YarnScheduler: Lost executor 3: Container killed by YARN for exceeding memory "
        "limits.",
        "INFO Client: the request is within the memory limits",
        claim=OUT_OF_MEMORY,
    ),
    Signature(
        "incompatible",
        r"InvalidClassException: .*local class incompatible",
        causes.MISMATCH,
        Weight.OWN_FAILURE,
        "java.io.InvalidClassException: org.apache.spark.rpc.RpcEndpointRef; local class "
        "incompatible",
        "WARN: this option is incompatible with the local class path",
        advice="Use the same version of Spark on the driver and the cluster.",
    ),
)
