"""SGLang's server across nodes (its `srt/server_args.py`)."""

from collections.abc import Sequence

from netdiag.core.errors import BadInput
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import find_flags, is_subcommand, whole_number

FLAGS = ("nnodes", "node_rank", "dist_init_addr", "nccl_init_addr", "config")


class SglangServer(Launcher):
    """Reads `--nnodes`, `--node-rank` and `--dist-init-addr`."""

    name = "sglang"
    called_as = ("python -m sglang.launch_server", "sglang serve")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        is_module = command[0] == "sglang.launch_server"
        if not (is_module or is_subcommand(command, "sglang", "serve")):
            return None
        flags = find_flags(command, *FLAGS, takes_prefixes=True)
        address = flags.get("dist_init_addr") or flags.get("nccl_init_addr")
        states_its_nodes = bool(address) and "nnodes" in flags and "node_rank" in flags
        if "config" in flags and not states_its_nodes:
            raise BadInput("SGLang may take its nodes from --config, which netdiag does not read")
        size = whole_number(flags, "nnodes", 1)
        rank = whole_number(flags, "node_rank", 0)
        job = job.given("SGLang's command", frameworks=(self.name,))
        if "--use-ray" in command:
            reason = "SGLang starts the other nodes through Ray, which is not modelled"
            return job._replace(no_meeting=reason)
        job = job.given("SGLang's command", min_nodes=size, max_nodes=size)
        if size == 1:
            return job
        endpoint = parse_endpoint(address) if address else None
        if endpoint is None or endpoint.port is None:
            raise BadInput("SGLang has several nodes, but no --dist-init-addr HOST:PORT")
        job = job.given("SGLang's command", host=endpoint.host, port=endpoint.port, rank=rank)
        return job.with_server(starts_here=rank == 0)
