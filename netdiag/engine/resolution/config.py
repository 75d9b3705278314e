"""Everything that configures name resolution on a host, read once."""

from typing import NamedTuple

from netdiag.core.saved_text import as_plain_text
from netdiag.engine.host import hosts_file, nsswitch, resolv_conf
from netdiag.engine.host.answers import FileText, Libc, Unknown
from netdiag.engine.host.hosts_file import HostsFile, parse_hosts, reads_all_lines
from netdiag.engine.host.lines import Misread
from netdiag.engine.host.nsswitch import LookupOrder, parse_nsswitch
from netdiag.engine.host.resolv_conf import ResolvConf, parse_resolv_conf
from netdiag.engine.host.system import System, once_per_system
from netdiag.engine.resolution.pods import PodSettings, read_pod

RESOLVED_STUBS = ("127.0.0.53", "127.0.0.54")
RESOLVED_SERVERS_PATH = "/run/systemd/resolve/resolv.conf"


class ResolverConfig(NamedTuple):
    hostname: str  # empty where a record lacks it
    libc: Libc
    resolv_conf: ResolvConf
    # The search list of a cleanly saved file. A name is meant for this host whatever the editor.
    intended_search_list: tuple[str, ...]
    hosts: HostsFile
    order: LookupOrder
    servers_behind_stub: tuple[str, ...]
    unread_files: dict[str, FileText | Unknown]
    pod: PodSettings | None = None

    @property
    def is_musl(self) -> bool:
        return self.libc.name == "musl"

    @property
    def misread(self) -> list[Misread]:
        return [*self.resolv_conf.misread, *self.hosts.misread, *self.order.misread]

    def server_label(self, server: str) -> str:
        if server not in RESOLVED_STUBS:
            return server
        real = ", ".join(self.servers_behind_stub) or "servers that it does not list"
        return f"{server} (systemd-resolved, which asks {real})"


@once_per_system
def read_config(system: System) -> ResolverConfig:
    hostname = system.hostname()
    hostname = "" if isinstance(hostname, Unknown) else hostname
    libc = system.libc()
    libc = Libc("other") if isinstance(libc, Unknown) else libc
    musl = libc.name == "musl"
    unread: dict[str, FileText | Unknown] = {}

    def text_of(path: str, *, optional: bool = False) -> str:
        file = system.file(path)
        if (isinstance(file, Unknown) or file.error) and not optional:
            unread[path] = file
        return "" if isinstance(file, Unknown) else file.text

    def resolver_settings(text: str) -> ResolvConf:
        return parse_resolv_conf(
            text,
            musl=musl,
            glibc_version=libc.version,
            hostname=hostname,
            localdomain=system.variable_if_known("LOCALDOMAIN"),
            res_options=system.variable_if_known("RES_OPTIONS"),
        )

    resolv_text = text_of(resolv_conf.PATH)
    settings = resolver_settings(resolv_text)
    behind_stub: tuple[str, ...] = ()
    if any(server.address in RESOLVED_STUBS for server in settings.servers):
        real = parse_resolv_conf(text_of(RESOLVED_SERVERS_PATH, optional=True))
        behind_stub = tuple(server.address for server in real.servers if server.line)
    multi = reads_all_lines(
        text_of("/etc/host.conf", optional=True), system.variable_if_known("RESOLV_MULTI")
    )
    # musl reads no such file, and asks the hosts file first.
    order = parse_nsswitch("") if musl else parse_nsswitch(text_of(nsswitch.PATH), libc.version)
    hosts_text = text_of(hosts_file.PATH)
    hosts = parse_hosts(hosts_text, musl=musl, multi=multi)
    return ResolverConfig(
        hostname=hostname,
        libc=libc,
        resolv_conf=settings,
        intended_search_list=resolver_settings(as_plain_text(resolv_text)).search_list,
        hosts=hosts,
        order=order,
        servers_behind_stub=behind_stub,
        unread_files=unread,
        pod=read_pod(hosts_text, hosts, hostname, settings.search_list),
    )
