"""Read `kubectl apply -f`, and the objects that its namespace already has."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from netdiag.commands.manifests.run import ClusterObjects
from netdiag.commands.remote.kubectl import Kubectl
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.findings import NotRun
from netdiag.core.text import shortened
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.threads import DaemonPool
from netdiag.engine.manifests.documents import Document, from_the_cluster
from netdiag.integrations.schedulers.catalog import scheduler_of

SHORT_FLAGS = {"f": "filename", "n": "namespace", "k": "kustomize", "l": "selector"}
SHORT_FLAGS |= {"s": "server", "o": "output", "v": "v"}
# These choose the cluster and the user, so netdiag's own questions need them too.
CONNECTION_FLAGS = """
    context kubeconfig cluster user server token as as-group as-uid certificate-authority
    client-certificate client-key tls-server-name username password cache-dir request-timeout
"""
VALUE_FLAGS = f"{CONNECTION_FLAGS} field-manager timeout grace-period template prune-allowlist"
MAX_NAMESPACES_READ = 16


class Submission(NamedTuple):
    paths: Sequence[str]
    is_recursive: bool
    kubectl: Kubectl
    # This says why netdiag cannot know which objects the command submits.
    obstacle: str = ""


def submission_in(command: Sequence[str]) -> Submission | None:
    """What kubectl submits, or None unless its command is `apply` or `create` with files."""
    operands, flags = _parsed(command[1:])
    given = dict(flags)
    if operands not in (["apply"], ["create"]) or not {"filename", "kustomize"} & given.keys():
        return None
    passed_on = (*CONNECTION_FLAGS.split(), "insecure-skip-tls-verify")
    connection = [f"--{name}={value}" for name, value in flags if name in passed_on]
    kubectl = Kubectl(given.get("namespace"), program=(command[0], *connection))
    paths = [path for name, value in flags if name == "filename" for path in value.split(",")]
    is_recursive = given.get("recursive", "false") != "false"
    return Submission(paths, is_recursive, kubectl, _obstacle(given, paths))


def _parsed(words: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
    operands = []
    flags = []
    rest = iter(words)
    for word in rest:
        if match := re.fullmatch(rf"-(R?)(?:([{''.join(SHORT_FLAGS)}])=?(.*))?", word, re.S):
            if match[1]:
                flags.append(("recursive", "true"))
            if match[2]:
                flags.append((SHORT_FLAGS[match[2]], match[3] or next(rest, "")))
        elif word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            if not has_value:
                takes_value = name in (*VALUE_FLAGS.split(), *SHORT_FLAGS.values())
                value = next(rest, "") if takes_value else "true"
            flags.append((name, value))
        else:
            operands.append(word)
    return operands, flags


def _obstacle(flags: dict[str, str], paths: Sequence[str]) -> str:
    if "kustomize" in flags:
        return "kubectl renders it; use `kubectl kustomize DIR | netdiag preflight --manifest -`"
    if "selector" in flags:
        return "with --selector, kubectl submits only some of the objects"
    for path in paths:
        if "://" in path:
            return "netdiag fetches no URL"
        # What netdiag has read from a pipe would be lost to kubectl.
        is_plain = os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)
        if not is_plain or path.startswith("/dev/"):
            return f"{shortened(path, 60)} can be read only once; give it as `-f -`"
    return ""


def in_their_namespaces(
    documents: Sequence[Document], kubectl: Kubectl, deadline: Deadline
) -> list[Document]:
    """Give each object the namespace that kubectl would choose for it."""
    name = kubectl.namespace
    if name is None:
        question = ("config", "view", "--minify", "--output=jsonpath={..namespace}")
        answer = kubectl.run(deadline, *question)
        name = "" if answer.error else answer.text.strip() or "default"
    return [document._replace(usual_namespace=name) for document in documents]


def read_cluster(
    documents: Sequence[Document], kubectl: Kubectl, deadline: Deadline
) -> ClusterObjects:
    resources: dict[tuple[str, str], None] = {}
    for document in documents:
        if scheduler := scheduler_of(document):
            wanted = ("services", "networkpolicies", "endpointslices", *scheduler.related_resources)
            resources |= dict.fromkeys((document.namespace, resource) for resource in wanted)
    names = list(dict.fromkeys(name for name, _ in resources))
    if len(names) > MAX_NAMESPACES_READ:
        raise BadInput(f"its jobs go to more than the limit of {MAX_NAMESPACES_READ} namespaces")
    questions = [*resources, *((name, "namespaces") for name in names if name)]

    def ask(name: str, resource: str) -> object:
        flags = [f"--field-selector=metadata.name={name}"] if resource == "namespaces" else []
        return kubectl._replace(namespace=name or None).get(resource, deadline, *flags)

    found: list[Document] = []
    complete = []
    not_run = []
    answers = DaemonPool(8).submit_all(partial(ask, *question) for question in questions)
    for (name, resource), pending in zip(questions, answers, strict=True):
        answer = pending.result()
        if not isinstance(answer, Unknown):
            found += from_the_cluster(answer)
            if resource == "services":
                complete.append(name)
        # Few users may read their namespace's own object, and it only shows a service mesh.
        elif resource != "namespaces":
            kind = resource.partition(".")[0]
            not_run.append(NotRun(f"reading the cluster's {kind}", answer.reason))
    return ClusterObjects(found, complete, not_run)
