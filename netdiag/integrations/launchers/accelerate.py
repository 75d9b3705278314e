"""`accelerate launch`, which hands its settings to torchrun (its `commands/launch.py`)."""

import json
from collections.abc import Sequence

from netdiag.core.errors import BadInput
from netdiag.core.saved_text import as_plain_text
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher, started_by
from netdiag.integrations.launchers.flags import (
    harmless_flag,
    is_program,
    is_subcommand,
    read_flags,
)
from netdiag.integrations.launchers.torchrun import SHORT_FLAGS, STATIC_PORT, job_of, launch_from

SWITCHES = """
    help quiet cpu multi_gpu tpu ipex use_xpu enable_cpu_affinity dynamo_use_fullgraph
    dynamo_use_dynamic dynamo_use_regional_compilation use_deepspeed use_fsdp
    use_parallelism_config use_megatron_lm same_network module no_python tpu_cluster no_tpu_cluster
    tpu_use_sudo downcast_bf16 fp8_use_autocast_during_eval debug
"""
# These sections of the file hold settings that have flags of the same names.
SECTIONS = ("deepspeed_config", "mpirun_config")
# Real files have a few hundred bytes, and PyYAML needs seconds for a megabyte.
MAX_CONFIG_BYTES = 64 << 10


class Accelerate(Launcher):
    """Reads the flags and the configuration file of `accelerate launch`."""

    name = "accelerate"
    called_as = ("accelerate launch", "accelerate-launch", "python -m accelerate.commands.launch")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if is_subcommand(command, self.name, "launch"):
            arguments = command[2:]
        elif is_program(command, "accelerate-launch", "accelerate.commands.launch"):
            arguments = command[1:]
        else:
            return None
        return _read_arguments(system, arguments, job) if arguments else None


def _read_arguments(system: System, arguments: Sequence[str], job: JobSpec) -> JobSpec:
    flags, words_after_flags = read_flags(arguments, _look_up_flag, SHORT_FLAGS)
    settings = _read_config(system, flags) | flags
    is_multi_node = settings.get("num_machines", "1") != "1"
    if is_multi_node:
        if _starts_other_nodes(settings):
            return started_by("accelerate", job)
        if "main_process_ip" not in settings and _deepspeed_launcher(settings) == "nossh":
            raise BadInput(
                "accelerate has no main_process_ip, so DeepSpeed asks the first host over ssh"
            )
    # With one machine, accelerate leaves the size, the rank and the master to torchrun's variables.
    is_sized_by_variables = not is_multi_node and system.setting("PET_NNODES") not in (None, "1")
    torchrun_flags = _torchrun_flags(
        flags, settings, is_multi_node=is_multi_node, is_sized_by_variables=is_sized_by_variables
    )
    launch = launch_from(torchrun_flags, system.setting)
    # On one node, accelerate finds a free port itself, whatever torch's version is.
    launch = launch._replace(words_after_flags=words_after_flags, is_portless=False)
    job = job_of(system, launch, job, "accelerate's command")
    if is_sized_by_variables and "multi_gpu" not in flags and "use_fsdp" not in flags:
        # Without these flags, accelerate may run the script itself, and not through torchrun.
        return job.inferred("PET_NNODES", min_nodes=job.min_nodes, max_nodes=job.max_nodes)
    return job


def _look_up_flag(name: str) -> tuple[str, bool]:
    takes_value = name not in SWITCHES.split()
    return name, takes_value


def _torchrun_flags(
    flags: dict[str, str],
    settings: dict[str, str],
    *,
    is_multi_node: bool,
    is_sized_by_variables: bool,
) -> dict[str, str]:
    """The flags that accelerate gives torchrun. `settings` holds `flags` and the file's values."""
    address = settings.get("main_process_ip", "127.0.0.1")
    port = settings.get("main_process_port", str(STATIC_PORT))
    torchrun_flags = {
        # The flag's default overrides the value in the file.
        "rdzv_backend": flags.get("rdzv_backend", "static"),
        "rdzv_conf": flags.get("rdzv_conf", ""),
    }
    if is_multi_node:
        torchrun_flags["nnodes"] = settings["num_machines"]
        torchrun_flags["node_rank"] = settings.get("machine_rank", "0")
        if "same_network" in flags:
            # With this flag, the c10d backend gets no endpoint.
            torchrun_flags["master_addr"] = address
            torchrun_flags["master_port"] = port
        else:
            torchrun_flags["rdzv_endpoint"] = f"{address}:{port}"
    elif is_sized_by_variables:
        torchrun_flags["master_port"] = port
    elif "num_machines" in flags:
        torchrun_flags["nnodes"] = "1"
    return torchrun_flags


def _config_path(system: System, flags: dict[str, str]) -> str | None:
    if "config_file" in flags:
        return flags["config_file"]
    if "cpu" in flags:
        return None
    cache = system.setting("XDG_CACHE_HOME") or f"{system.setting('HOME')}/.cache"
    home = system.setting("HF_HOME") or f"{cache}/huggingface"
    return f"{home}/accelerate/default_config.yaml"


def _read_config(system: System, flags: dict[str, str]) -> dict[str, str]:
    """The file's settings, written as the values of flags would be."""
    path = _config_path(system, flags)
    if not path:
        return {}
    text = as_plain_text(system.text_of(path))
    if not text.strip():
        return {}
    document = _parse_config(text, path)
    settings = {}
    for section in (*(document.get(name) for name in SECTIONS), document):
        if isinstance(section, dict):
            for name, value in section.items():
                if isinstance(value, str | int) and value != "":
                    settings[name] = harmless_flag(str(name), str(value))
    return settings


def _parse_config(text: str, path: str) -> dict[str, object]:
    import yaml

    if len(text) > MAX_CONFIG_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_CONFIG_BYTES >> 10} KiB")
    try:
        document = json.loads(text) if path.endswith(".json") else yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        # The parser's message is left out, because it quotes the file, which may hold a token.
        raise BadInput(f"accelerate's file {path} is not valid YAML or JSON") from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise BadInput(f"accelerate's file {path} does not hold settings by name")
    return document


def _deepspeed_launcher(settings: dict[str, str]) -> str | None:
    if "use_deepspeed" not in settings and settings.get("distributed_type") != "DEEPSPEED":
        return None
    return settings.get("deepspeed_multinode_launcher") or "pdsh"


def _starts_other_nodes(settings: dict[str, str]) -> bool:
    if settings.get("mpirun_hostfile"):
        return True
    return _deepspeed_launcher(settings) not in (None, "standard", "nossh")
