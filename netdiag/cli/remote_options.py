"""The options that choose a job or some hosts, and how to reach them."""

from enum import Enum
from typing import Annotated

import typer


class RemoteTransport(str, Enum):
    AUTO = "auto"
    LOCAL = "local"
    SSH = "ssh"
    SRUN = "srun"
    KUBECTL = "kubectl"


ViaOption = Annotated[
    RemoteTransport,
    typer.Option(
        metavar="auto|ssh|srun|kubectl",
        help="How to reach the hosts. auto is kubectl with --selector, srun in a Slurm job, and "
        "else ssh.",
    ),
]
Ssh = Annotated[str, typer.Option(metavar="COMMAND", help="The ssh command, with your options.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The pods' namespace.")
]
SelectorOption = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="LABELS", help="Choose pods by label, as in kubectl."),
]
Container = Annotated[
    str | None,
    typer.Option(
        "--container",
        "-c",
        metavar="NAME",
        help="The container in each pod. By default, the one that seems to run the job.",
    ),
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The context for kubectl.")
]
JobOption = Annotated[
    str | None,
    typer.Option(
        "--job",
        metavar="JOB",
        help="A Slurm job's id or name, or a Kubernetes job's name, such as bert or jobset/bert.",
    ),
]
