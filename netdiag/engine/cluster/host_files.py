"""Read and write the host files of Open MPI, MPICH, Horovod, DeepSpeed and Julia."""

import re
from collections.abc import Callable, Iterable, Iterator

from netdiag.core.errors import BadInput
from netdiag.core.saved_text import as_plain_text
from netdiag.engine.cluster.hosts import Host, hosts_in, merged, parse_slots, split_host
from netdiag.engine.host.addresses import with_port
from netdiag.engine.host.lines import tidied
from netdiag.engine.resolution.endpoints import parse_port
from netdiag.engine.resolution.ranges import expand, folded, split_words

SLOT_KEYS = ("slots", "slot", "count", "cpu", "cpus")
LIMIT_KEYS = ("max_slots", "max-slots", "slots_max", "slots-max")
OTHER_KEYS = ("user", "username", "port", "ifhn", "binding", "sockets", "cores", "boards")
# `host:4` gives slots everywhere but in Julia, where it is the ssh port. These forms are Julia's.
JULIA_LINE = re.compile(r"(\d+|auto) ?\*.*|\S+@\S+:\d+|\S+ \d+(\.\d+){3}(:\d+)?")


def parse_host_file(text: str, path: str, *, default_slots: int = 1) -> tuple[Host, ...]:
    lines = [tidied(line.partition("#")[0]) for line in as_plain_text(text).split("\n")]
    is_julia = any(map(JULIA_LINE.fullmatch, lines))

    def hosts() -> Iterator[Host]:
        for number, line in enumerate(lines, 1):
            if not line:
                continue
            try:
                if is_julia:
                    yield from _julia_line(line)
                else:
                    yield from _mpi_line(line, default_slots)
            except BadInput as problem:
                raise BadInput(f"{path}:{number}: {problem}") from None

    return merged(hosts())


def _names_and_options(line: str) -> tuple[list[str], dict[str, str]]:
    names: list[str] = []
    options: dict[str, str] = {}
    # This closes the gaps in `slots = 4` and `host : 4`.
    compact = re.sub(r" ?= ?|(?<=\w) ?: (?=\d)", lambda match: match[0].strip(), line)
    for word in split_words(compact):
        key, equals, value = word.partition("=")
        if equals and key.lower() not in (*SLOT_KEYS, *LIMIT_KEYS, *OTHER_KEYS):
            raise BadInput(f"'{key[:30]}=' is not an option of a host file; did you mean slots=?")
        if equals:
            options[key.lower()] = value
        elif word.isdigit() and len(names) == 1:
            options["slots"] = word
        else:
            names.append(word)
    return names, options


def _mpi_line(line: str, default_slots: int) -> Iterator[Host]:
    names, options = _names_and_options(line)
    if not names:
        raise BadInput("the line has no host.")
    if len(names) > 1 and "," not in line and ":" not in line and not options:
        raise BadInput("the line has several words; give one host a line, or use commas.")
    slots = next((options[key] for key in (*SLOT_KEYS, *LIMIT_KEYS) if key in options), None)
    port = parse_port(options["port"]) if "port" in options else None
    user = options.get("user") or options.get("username")
    for word in names:
        for host in hosts_in(f"{user}@{word}" if user else word, default_slots):
            count = host.slots if slots is None else parse_slots(slots)
            yield host._replace(slots=count, ssh_port=port)


def _julia_line(line: str) -> Iterator[Host]:
    """The hosts of a line of the form `[count*][user@]host[:port] [bind_address[:port]]`."""
    count, star, rest = line.rpartition("*")
    slots = parse_slots(count.strip()) if star and count.strip() != "auto" else 1
    words = rest.split()
    if len(words) not in (1, 2) or "=" in rest:
        raise BadInput(
            "beside `count*host` lines, a line must be [COUNT*][USER@]HOST[:PORT] [ADDRESS]."
        )
    for word in expand(words[0]):
        user, name, port = split_host(word)
        yield Host(name, slots, user, None if port is None else parse_port(port))


def _with_user(host: Host, name: str) -> str:
    return f"{host.user}@{name}" if host.user else name


def _slots_lines(hosts: Iterable[Host]) -> list[str]:
    return [f"{host.name} slots={host.slots}" for host in hosts]


FORMATS: dict[str, Callable[[Iterable[Host]], list[str]]] = {
    "openmpi": lambda hosts: [f"{_with_user(h, h.name)} slots={h.slots}" for h in hosts],
    "mpich": lambda hosts: [with_port(host.name, host.slots) for host in hosts],
    "horovod": _slots_lines,
    "deepspeed": _slots_lines,
    "julia": lambda hosts: [
        f"{h.slots}*{_with_user(h, with_port(h.name, h.ssh_port))}" for h in hosts
    ],
    "names": lambda hosts: [host.name for host in hosts],
    "slurm": lambda hosts: [",".join(folded((h.name for h in hosts), only_at_the_end=True))],
}
