"""Amazon SageMaker's training jobs."""

import json

from netdiag.core.errors import BadInput
from netdiag.core.saved_text import as_plain_text
from netdiag.engine.cluster.hosts import Cluster, Host, merged
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.scheduler import Scheduler

SAGEMAKER_FILE = "/opt/ml/input/config/resourceconfig.json"
GROUP_HOSTS = "SM_CURRENT_INSTANCE_GROUP_HOSTS"


class SageMaker(Scheduler):
    """Reads hosts and rank from `SM_HOSTS`, or else `resourceconfig.json`."""

    name, title, order = "sagemaker", "SageMaker", 30

    def read(self, system: System) -> Cluster | None:
        variable, text = system.setting_if_known("SM_HOSTS"), system.text_if_known(SAGEMAKER_FILE)
        if not (variable or text):
            return None
        source = "SM_HOSTS" if variable else SAGEMAKER_FILE
        # In a heterogeneous cluster, the other groups of instances do other work.
        if (system.setting_if_known("SM_IS_HETERO") or "").lower() == "true" and (
            group := system.setting_if_known(GROUP_HOSTS)
        ):
            source, variable = GROUP_HOSTS, group
        try:
            document = (
                {"hosts": json.loads(variable)} if variable else json.loads(as_plain_text(text))
            )
            if not isinstance(document["hosts"], list):
                raise TypeError
            names = [checked_host(name) for name in document["hosts"]]
            current = document.get("current_host") or system.setting_if_known("SM_CURRENT_HOST")
        except (ValueError, LookupError, TypeError, RecursionError):
            raise BadInput(f"{source} does not hold a JSON list of hosts.") from None
        rank = names.index(current) if current in names else None
        return Cluster(
            f"SageMaker ({source})", merged(map(Host, names)), rank=rank, copies=len(names)
        )
