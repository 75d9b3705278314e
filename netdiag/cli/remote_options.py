"""The options by which `fleet` and `why` choose their hosts, and how to reach them."""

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
    str | None, typer.Option("--container", "-c", metavar="NAME", help="The container in each pod.")
]
