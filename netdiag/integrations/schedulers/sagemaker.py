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

    name = "sagemaker"
    title = "SageMaker"
    order = 30

    def read(self, system: System) -> Cluster | None:
        hosts_json = system.setting_if_known("SM_HOSTS")
        file_text = system.text_if_known(SAGEMAKER_FILE)
        if not (hosts_json or file_text):
            return None
        source = "SM_HOSTS" if hosts_json else SAGEMAKER_FILE
        # In a heterogeneous cluster, the other groups of instances do other work.
        is_heterogeneous = (system.setting_if_known("SM_IS_HETERO") or "").lower() == "true"
        if is_heterogeneous and (group_json := system.setting_if_known(GROUP_HOSTS)):
            source = GROUP_HOSTS
            hosts_json = group_json
        try:
            if hosts_json:
                document = {"hosts": json.loads(hosts_json)}
            else:
                document = json.loads(as_plain_text(file_text))
            if not isinstance(document["hosts"], list):
                raise TypeError
            names = [checked_host(name) for name in document["hosts"]]
            current = document.get("current_host") or system.setting_if_known("SM_CURRENT_HOST")
        except (ValueError, LookupError, TypeError, RecursionError):
            raise BadInput(f"{source} does not hold a JSON list of hosts.") from None
        rank = names.index(current) if current in names else None
        return Cluster(
            f"SageMaker ({source})",
            merged(map(Host, names)),
            rank=rank,
            nodes_running_command=len(names),
        )
