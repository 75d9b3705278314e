"""`accelerate launch`, which hands its settings to torchrun (its `commands/launch.py`)."""

import os
import re
from collections.abc import Sequence

from netdiag.core.errors import BadInput
from netdiag.engine.host.lines import as_plain_text
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.base import Launcher, started_by
from netdiag.integrations.launchers.flags import read_flags
from netdiag.integrations.launchers.torchrun import SHORT_FLAGS, STATIC_PORT, job_of, launch_from

SWITCHES = """
    help quiet cpu multi_gpu tpu ipex use_xpu enable_cpu_affinity dynamo_use_fullgraph
    dynamo_use_dynamic dynamo_use_regional_compilation use_deepspeed use_fsdp
    use_parallelism_config use_megatron_lm same_network module no_python tpu_cluster no_tpu_cluster
    tpu_use_sudo downcast_bf16 fp8_use_autocast_during_eval debug
"""
CONFIG_VALUE = r""""?: *["']?([^\s"',#]+)"""  # what follows a key, in YAML and in JSON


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
    cache = system.setting("XDG_CACHE_HOME") or f"{system.setting('HOME')}/.cache"
    default_file = (
        f"{system.setting('HF_HOME') or f'{cache}/huggingface'}/accelerate/default_config.yaml"
    )
    text = (
        ""
        if "cpu" in flags and "config_file" not in flags
        else as_plain_text(system.text_of(flags.get("config_file", default_file)))
    )
    # The keys that matter are plain scalars at the top level, in its YAML and its JSON alike.
    pairs = re.findall(r'^(?: *")?(\w+)' + CONFIG_VALUE, text, re.M)
    config = {key: value for key, value in pairs if value != "null"}
    settings = config | flags
    is_on_several = settings.get("num_machines", "1") != "1"
    if is_on_several and _starts_the_others(text, settings):
        return started_by("accelerate", job)
    if (
        is_on_several
        and "main_process_ip" not in settings
        and _deepspeed_launcher(text, settings) == "nossh"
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


def _nested(key: str, config_text: str, settings: dict[str, str]) -> str | None:
    found = re.search(key + CONFIG_VALUE, config_text)
    return settings.get(key) or (found[1] if found and found[1] != "null" else None)


def _deepspeed_launcher(config_text: str, settings: dict[str, str]) -> str | None:
    if "use_deepspeed" not in settings and settings.get("distributed_type") != "DEEPSPEED":
        return None
    return _nested("deepspeed_multinode_launcher", config_text, settings) or "pdsh"


def _starts_the_others(config_text: str, settings: dict[str, str]) -> bool:
    if _nested("mpirun_hostfile", config_text, settings):
        return True
    return _deepspeed_launcher(config_text, settings) not in (None, "standard", "nossh")
