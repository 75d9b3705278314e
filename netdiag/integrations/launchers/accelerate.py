"""`accelerate launch`, which hands its settings to torchrun (its `commands/launch.py`)."""

import json
import os
from collections.abc import Sequence

from netdiag.core.errors import BadInput
from netdiag.core.saved_text import as_plain_text
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher, started_by
from netdiag.integrations.launchers.flags import harmless_flag, read_flags
from netdiag.integrations.launchers.torchrun import SHORT_FLAGS, STATIC_PORT, job_of, launch_from

SWITCHES = """
    help quiet cpu multi_gpu tpu ipex use_xpu enable_cpu_affinity dynamo_use_fullgraph
    dynamo_use_dynamic dynamo_use_regional_compilation use_deepspeed use_fsdp
    use_parallelism_config use_megatron_lm same_network module no_python tpu_cluster no_tpu_cluster
    tpu_use_sudo downcast_bf16 fp8_use_autocast_during_eval debug
"""
# These sections of the file hold settings that have flags of the same names.
SECTIONS = ("deepspeed_config", "mpirun_config")
# Real files have some hundred bytes, and PyYAML needs seconds for a megabyte.
MAX_CONFIG_BYTES = 64 << 10


class Accelerate(Launcher):
    """Reads the flags and the configuration file of `accelerate launch`."""

    name = "accelerate"
    called_as = ("accelerate launch", "accelerate-launch", "python -m accelerate.commands.launch")

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        program, words = os.path.basename(command[0]), command[1:]
        if (program, *words[:1]) == (self.name, "launch"):
            words = words[1:]
        elif program not in ("accelerate-launch", "accelerate.commands.launch"):
            return None
        return _job(system, words, job) if words else None


def _job(system: System, words: Sequence[str], job: JobSpec) -> JobSpec:
    flags, rest = read_flags(words, lambda name: (name, name not in SWITCHES.split()), SHORT_FLAGS)
    settings = _read_config(system, flags) | flags
    is_on_several = settings.get("num_machines", "1") != "1"
    if is_on_several and _starts_the_others(settings):
        return started_by("accelerate", job)
    if (
        is_on_several
        and "main_process_ip" not in settings
        and _deepspeed_launcher(settings) == "nossh"
    ):
        raise BadInput(
            "accelerate has no main_process_ip, so DeepSpeed asks the first host over ssh"
        )
    address = settings.get("main_process_ip", "127.0.0.1")
    port = settings.get("main_process_port", str(STATIC_PORT))
    as_torchrun = {
        "rdzv_backend": flags.get("rdzv_backend", "static"),  # the flag's default beats the file
        "rdzv_conf": flags.get("rdzv_conf", ""),
    }
    # With one machine, it leaves the size, the rank and the master to torchrun's variables.
    is_by_variables = not is_on_several and system.setting("PET_NNODES") not in (None, "1")
    if is_on_several:
        as_torchrun["nnodes"] = settings["num_machines"]
        as_torchrun["node_rank"] = settings.get("machine_rank", "0")
        if "same_network" in flags:  # c10d then gets no endpoint
            as_torchrun |= {"master_addr": address, "master_port": port}
        else:
            as_torchrun["rdzv_endpoint"] = f"{address}:{port}"
    elif is_by_variables:
        as_torchrun["master_port"] = port
    elif "num_machines" in flags:
        as_torchrun["nnodes"] = "1"
    # On one node it finds a free port itself, whatever torch's version.
    launch = launch_from(as_torchrun, system.setting)
    launch = launch._replace(words_after_flags=rest, is_portless=False)
    job = job_of(system, launch, job, "accelerate's command")
    if is_by_variables and not {"multi_gpu", "use_fsdp"} & set(flags):
        # It may well run the script by itself, without torchrun.
        return job.inferred("PET_NNODES", min_nodes=job.min_nodes, max_nodes=job.max_nodes)
    return job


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
    text = as_plain_text(system.text_of(path)) if path else ""
    if not (path and text.strip()):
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


def _starts_the_others(settings: dict[str, str]) -> bool:
    if settings.get("mpirun_hostfile"):
        return True
    return _deepspeed_launcher(settings) not in (None, "standard", "nossh")
