"""`vllm serve` across nodes (vLLM's `config/parallel.py`)."""

from collections.abc import Sequence

from netdiag.core.errors import BadInput
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import find_flags, is_subcommand, whole_number

MASTER_PORT = 29501
FLAGS = ("nnodes", "node_rank", "master_addr", "master_port", "config")
# With these flags, vLLM can span several nodes without --nnodes.
BACKEND_FLAGS = ("distributed_executor_backend", "data_parallel_address", "data_parallel_backend")
SHORT_FLAGS = {
    "-n": "--nnodes",
    "-r": "--node-rank",
    "-dpa": "--data-parallel-address",
    "-dpb": "--data-parallel-backend",
}


class VllmServe(Launcher):
    """Reads `--nnodes`, `--node-rank`, `--master-addr` and `--master-port`."""

    name = "vllm"
    called_as = ("vllm serve", "python -m vllm.entrypoints.openai.api_server")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        is_module = command[0] == "vllm.entrypoints.openai.api_server"
        if not (is_module or is_subcommand(command, "vllm", "serve")):
            return None
        parts = (word.partition("=") for word in command)
        words = [SHORT_FLAGS.get(flag, flag) + equals + value for flag, equals, value in parts]
        flags = find_flags(words, *FLAGS, *BACKEND_FLAGS, takes_prefixes=True)
        states_its_nodes = all(name in flags for name in ("nnodes", "node_rank", "master_addr"))
        if "config" in flags and not states_its_nodes:
            raise BadInput("vLLM may take its nodes from --config, which netdiag does not read")
        size = whole_number(flags, "nnodes", 1)
        rank = whole_number(flags, "node_rank", 0)
        job = job.given("vLLM's command", frameworks=(self.name,))
        uses_other_backend = any(
            flags.get(name, "mp") not in ("mp", "uni") for name in BACKEND_FLAGS
        )
        if size == 1 and uses_other_backend:
            reason = (
                "vLLM finds its nodes through Ray or its data-parallel server, "
                "which is not modelled"
            )
            return job._replace(no_meeting=reason)
        job = job.with_server(is_standalone=size == 1, starts_here=rank == 0)
        return job.given(
            "vLLM's command",
            host=flags.get("master_addr", "127.0.0.1"),
            port=whole_number(flags, "master_port", MASTER_PORT),
            min_nodes=size,
            max_nodes=size,
            rank=rank,
        )
