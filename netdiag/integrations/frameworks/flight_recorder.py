"""The dumps of torch's Flight Recorder (its `FlightRecorder.hpp` and `ProcessGroupNCCL.cpp`)."""

import math
import os
import re
from typing import Any

from netdiag.core.errors import BadInput
from netdiag.core.plain_pickle import load_plain_data
from netdiag.core.text import shortened
from netdiag.engine.host.system import System
from netdiag.facts.collectives import Call, GroupRecord, RankRecord
from netdiag.integrations.observer import Recorder

# torch ends a dump's name with its rank, and people add an extension of their own.
RANK_IN_NAME = re.compile(r"([0-9]{1,9})(\.[A-Za-z]+)*$")
DUMP_KEYS = re.compile(rb"version|entries|pg_config|pg_status")
# Every rank must give these operations the same number of elements, of the same type.
SAME_SIZE = re.compile(r"(all-reduce|broadcast|reduce|(all-gather|reduce-scatter)-base)")
LIBRARY_FOLDERS = re.compile(r"/(site|dist)-packages/|/lib/python3|^<frozen")
# A record keeps this many calls on each side of the one that its rank waits in, and at its end.
CALLS_KEPT = 4

Entry = dict[str, Any]


class FlightRecorder(Recorder):
    title = "torch's Flight Recorder"

    def may_be_dump(self, path: str, beginning: bytes) -> bool:
        return beginning.startswith(b"\x80") and bool(DUMP_KEYS.search(beginning[:64]))

    def read(self, path: str, content: bytes) -> RankRecord:
        rank = RANK_IN_NAME.search(os.path.basename(path))
        if not rank:
            raise BadInput(f"{path} looks like a dump, but its name does not end with its rank.")
        dump = load_plain_data(content, path)
        try:
            return _record_of(int(rank[1]), path, dump)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise BadInput(f"{path} is not a dump of {self.title} that netdiag knows.") from None

    def dump_prefix(self, system: System) -> str:
        if prefix := system.setting("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"):
            return prefix
        cache = system.setting("XDG_CACHE_HOME") or f"{system.setting('HOME')}/.cache"
        return f"{cache}/torch/comm_lib_trace_rank_"

    def pipe_of(self, system: System, rank: int) -> str | None:
        prefix = system.setting("TORCH_NCCL_DEBUG_INFO_PIPE_FILE")
        return f"{prefix}{rank}.pipe" if prefix else None


FLIGHT_RECORDER = FlightRecorder()


def _text(value: object) -> str:
    # A pickle can hold a list that contains itself many times over, so nothing else is spelt out.
    if not isinstance(value, str):
        raise TypeError
    return shortened(value, 2000)


def _record_of(rank: int, path: str, dump: Any) -> RankRecord:
    entries = dump.get("entries", [])
    by_group: dict[str, list[Entry]] = {}
    for entry in entries:
        by_group.setdefault(_text(entry["process_group"][0]), []).append(entry)
    configs = dump["pg_config"]
    groups = [
        _group_of(name, by_group.get(name, []), configs.get(name, {}))
        for name in dict.fromkeys((*by_group, *filter(None, map(_text, configs))))
    ]
    is_whole = not entries or entries[0].get("record_id") == 0
    waits_for_a_peer = any(
        entry["state"] != "completed" and (entry.get("is_p2p") or _is_batch(entry))
        for entry in entries
    )
    return RankRecord(rank, path, tuple(groups), is_whole, waits_for_a_peer)


def _is_batch(entry: Entry) -> bool:
    """Whether this is a batch, which only the ranks that take part in it may count."""
    return _text(entry["profiling_name"]).endswith(":coalesced")


def _group_of(name: str, entries: list[Entry], config: Entry) -> GroupRecord:
    by_number = {int(e["collective_seq_id"]): e for e in entries if not e.get("is_p2p")}
    numbers = sorted(by_number)
    # Gloo never marks a collective as completed, and retires one that has failed too.
    is_gloo = any(entry["profiling_name"].startswith("gloo:") for entry in entries)
    if is_gloo:
        waits_in = next((number for number in numbers if not by_number[number]["retired"]), None)
    else:
        waits_in = next((n for n in numbers if by_number[n]["state"] != "completed"), 0)
    kept = numbers[-CALLS_KEPT:]
    if waits_in:
        kept += [number for number in numbers if abs(number - waits_in) < CALLS_KEPT]
    ranks = config.get("ranks", "")
    description = config.get("desc") or (entries[0]["process_group"][1] if entries else "")
    return GroupRecord(
        name,
        members=tuple(map(int, re.findall("[0-9]{1,9}", ranks))),
        has_all_ranks=description == "default_pg",
        calls=tuple(_call_of(number, by_number[number]) for number in sorted(set(kept))),
        waits_in=waits_in,
        is_prompt=not is_gloo,
        is_comparable=not any(map(_is_batch, entries)),
    )


def _call_of(number: int, entry: Entry) -> Call:
    name = _text(entry["profiling_name"]).rpartition(":")[2]
    operation = name.strip("_").replace("all_reduce_barrier", "barrier").replace("_", "-")
    size = ""
    if SAME_SIZE.fullmatch(operation) and entry["input_sizes"]:
        elements = math.prod(int(length) for length in entry["input_sizes"][0][:32])
        # Releases before 2.4 record no types.
        kind = _text((entry.get("input_dtypes") or ["any"])[0])
        size = f"{elements:,} values of type {kind}"
    began = int(entry["time_created_ns"]) / 1e9
    return Call(number, operation, size, _source_of(entry.get("frames") or []), began)


def _source_of(frames: list[Entry]) -> str:
    """The innermost line of the job's own code, or else the innermost outside torch."""
    places = [f"{_text(frame['filename'])}:{int(frame['line'])}" for frame in frames[:200]]
    own = (place for place in places if not LIBRARY_FOLDERS.search(place))
    outside_torch = (place for place in places if "/torch/" not in place)
    return next(own, None) or next(outside_torch, "")
