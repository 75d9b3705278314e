"""The variables, files and command that the kubelet would give one container."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from netdiag.engine.manifests.documents import GENERATED
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.gaps import Gap, Gaps
from netdiag.engine.manifests.namespace import CLUSTER_DOMAIN, PlannedNamespace
from netdiag.engine.manifests.pods import PlannedPod
from netdiag.engine.manifests.shell_programs import Container
from netdiag.engine.manifests.shell_script import USUAL_VARIABLES, Command
from netdiag.engine.manifests.traced_text import Traced, joined

# This is the whole syntax of the kubelet's `expansion.Expand`.
REFERENCE = re.compile(r"\$\$|\$\(([^)]{0,1000})\)")
ENTRY_POINT = "the image's entry point"


class PlannedContainer:
    def __init__(self, namespace: PlannedNamespace, pod: PlannedPod, spec: Field) -> None:
        self.namespace = namespace
        self.pod = pod
        self.spec = spec
        self.name = spec["name"].text()
        self.gaps = Gaps(namespace.numbers_in_use)
        self._role = pod.role.role
        self._overrides = self._role.overrides if self.name == self._role.container else {}
        # This names what may give the container variables that the manifest does not show.
        self._more_variables_from = "its operator" if self._role.may_be_patched else ""

    def field(self, name: str) -> Field:
        """The container's own field, unless its operator replaces that."""
        return self._overrides.get(name, self.spec[name])

    @cached_property
    def variable_entries(self) -> list[Field]:
        added = self._overrides["env"].items() if "env" in self._overrides else []
        return [*self.spec["env"].items(), *added]

    @cached_property
    def full_name(self) -> str:
        pod = self.pod.pod
        if not pod.subdomain:
            return self.pod.own_hostname
        return f"{self.pod.own_hostname}.{pod.subdomain}.{pod.namespace}.svc.{CLUSTER_DOMAIN}"

    @cached_property
    def hostname(self) -> str:
        if self.pod.pod.uses_host_network:
            return f"node-of-{self.pod.name}"
        is_full = self.pod.role.spec["setHostnameAsFQDN"].flag()
        return self.full_name if is_full else self.pod.own_hostname

    @cached_property
    def files(self) -> Mapping[str, Traced]:
        """The files that come from the operator, and from ConfigMaps in the manifest."""
        files = dict(self.namespace.traced(self._role.files))
        for mount, volume in self.mounts():
            data = self._config_map(volume["configMap"]["name"].text()) or {}
            if items := volume["configMap"]["items"].items():
                keys = {item["path"].text(): item["key"].text() for item in items}
                data = {path: data[key] for path, key in keys.items() if key in data}
            folder = posixpath.normpath(mount["mountPath"].text())
            sub_path = mount["subPath"].text()
            for path, field in data.items():
                if sub_path in ("", path):
                    text = self.gaps.spend(Traced.of(field))
                    files[folder if sub_path else f"{folder}/{path}"] = text
        return files

    def file(self, path: str) -> Traced | None:
        full_path = posixpath.join(self.spec["workingDir"].text(), path)
        return self.files.get(posixpath.normpath(full_path))

    def mounts(self) -> Iterator[tuple[Field, Field]]:
        volumes = {
            volume["name"].text(): volume for volume in self.pod.role.spec["volumes"].items()
        }
        for mount in self.spec["volumeMounts"].items():
            if volume := volumes.get(mount["name"].text()):
                yield mount, volume

    @property
    def surroundings(self) -> Container:
        if self.pod.pod.uses_host_network or not self.pod.has_fixed_hostname:
            return Container({"-i": self.pod.pod.address}, self.files)
        names = {"": self.hostname, "-s": self.pod.own_hostname, "-f": self.full_name}
        return Container({**names, "-i": self.pod.pod.address}, self.files)

    @cached_property
    def command(self) -> Command:
        variables = self._variables()
        written = [*self.field("command").items(), *self.field("args").items()]
        words = [self._expanded(word, variables) for word in written]
        # The container's runtime sets this one, so the kubelet cannot expand it.
        hostname = Traced(self.hostname)
        if "" not in self.surroundings.names:
            hostname = self.gaps.unknown("only the running pod knows its hostname")
        more_variables_from = self._more_variables_from
        if not self.field("command").items():
            more_variables_from = ENTRY_POINT
        return Command(words, {"HOSTNAME": hostname, **variables}, more_variables_from)

    def _variables(self) -> dict[str, Traced]:
        traced = self.namespace.traced
        operators = {**traced(self._role.variables), **traced(self.pod.replica.variables)}
        variables: dict[str, Traced] = {}
        for source in self.spec["envFrom"].items():
            name = source["configMapRef"]["name"].text()
            data = self._config_map(name)
            if data is None:
                self._more_variables_from = f"the ConfigMap {name}" if name else "a Secret"
            for key, field in (data or {}).items():
                variables[source["prefix"].text() + key] = self.gaps.spend(Traced.of(field))
        if self._role.variables_come_first:
            variables |= operators
        for entry in self.variable_entries:
            variables[entry["name"].text()] = self._value(entry, variables)
        if self._role.keeps_own_variables:
            return operators | variables
        return variables | operators

    def _config_map(self, name: str) -> dict[str, Field] | None:
        document = self.namespace.document("ConfigMap", name)
        return document.root["data"].entries() if document else None

    def _value(self, entry: Field, earlier: Mapping[str, Traced]) -> Traced:
        name = entry["name"].text()
        source = entry["valueFrom"]
        if not source.is_set:
            return self._expanded(entry["value"], earlier)
        if source["fieldRef"].is_set:
            value = self.downward(source["fieldRef"]["fieldPath"].text())
            if value is not None and GENERATED not in value:
                return Traced(value)
            return self.gaps.unknown(f"only the running pod knows {name}")
        reference = source["configMapKeyRef"]
        data = self._config_map(reference["name"].text()) or {}
        if field := data.get(reference["key"].text()):
            return self.gaps.spend(Traced.of(field))
        return self.gaps.unknown(f"{name} comes from outside the manifest")

    def downward(self, path: str) -> str | None:
        """What the downward API gives for this path, or None if the manifest does not say."""
        pod = self.pod.pod
        if match := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
            return (pod.labels if match[1] == "labels" else self.pod.annotations).get(match[2])
        known = {
            "metadata.name": self.pod.replica.name,
            "metadata.namespace": pod.namespace,
            "status.podIP": pod.address,
        }
        return known.get(path)

    def _expanded(self, field: Field, variables: Mapping[str, Traced]) -> Traced:
        text = self.gaps.spend(Traced.of(field))
        parts = []
        position = 0
        for match in REFERENCE.finditer(text.text):
            parts.append(text[position : match.start()])
            position = match.end()
            reference = text[match.start() : position]
            name = match[1]
            if name is None:
                parts.append(reference[1:])
            elif name in variables:
                parts.append(self.gaps.spend(variables[name]).through(reference))
            elif re.fullmatch("[A-Z_][A-Z0-9_]*", name):
                parts.append(self._unexpanded(name, reference).through(reference))
            else:
                # In a script, this is a command such as `$(nproc)`.
                parts.append(reference)
        return joined([*parts, text[position:]])

    def _unexpanded(self, name: str, reference: Traced) -> Traced:
        if self._more_variables_from or USUAL_VARIABLES.fullmatch(name):
            source = self._more_variables_from or "the cluster"
            gap = Gap(f"{name} may come from {source}")
            if name not in self.pod.replica.variables and name not in self._role.variables:
                return self.gaps.add(gap)
        return self.gaps.add(Gap(f"the manifest does not set {name}", name, reference, "kubelet"))
