"""Read what scontrol and sacct print about a job."""

import re
from collections.abc import Iterator, Mapping

# A record has scontrol's names for its fields, whichever program has printed it.
Record = Mapping[str, str]

# These fields may hold spaces, and so run to the end of their line.
WHOLE_LINE_FIELDS = ("JobName", "WorkDir", "StdOut", "StdErr", "Command", "Comment")
# sacct's names map to scontrol's. The job's name comes last, since it may hold the separator.
ACCOUNTING_FIELDS = {
    "JobIDRaw": "JobId",
    "JobID": "DisplayId",
    "State": "JobState",
    "ExitCode": "ExitCode",
    "NodeList": "NodeList",
    "Submit": "SubmitTime",
    "End": "EndTime",
    "User": "UserId",
    "WorkDir": "WorkDir",
    "JobName": "JobName",
}


def parse_controller_records(text: str) -> Iterator[Record]:
    """Read `scontrol show job`. Of two fields with one name, the later is a user's own text."""
    for block in re.split(r"\n\n(?=JobId=)", text):
        record: dict[str, str] = {}
        for line in block.split("\n"):
            whole_line = re.search(rf"(?:^|\s)({'|'.join(WHOLE_LINE_FIELDS)})=(.*)", line)
            if whole_line:
                line = line[: whole_line.start()]
            for name, value in re.findall(r"(?:^|\s)([\w:/]+)=(\S*)", line):
                record.setdefault(name, value)
            if whole_line:
                record.setdefault(whole_line[1], whole_line[2].rstrip())
        if record.get("JobId", "").isdigit():
            yield {name: value for name, value in record.items() if value != "(null)"}


def parse_accounting_records(text: str) -> Iterator[Record]:
    for line in text.splitlines():
        values = line.split("|", len(ACCOUNTING_FIELDS) - 1)
        if len(values) < len(ACCOUNTING_FIELDS) or not values[0].isdigit():
            continue
        record = dict(zip(ACCOUNTING_FIELDS.values(), values, strict=True))
        # A cancelled job's state goes on with "by" and a user's id.
        record["JobState"], _, _ = record["JobState"].partition(" ")
        if record["NodeList"] == "None assigned":
            del record["NodeList"]
        if task := re.fullmatch(r"([0-9]+)_\[?(.+?)\]?", record["DisplayId"]):
            record["ArrayJobId"], record["ArrayTaskId"] = task.groups()
        elif component := re.fullmatch(r"([0-9]+)\+[0-9]+", record["DisplayId"]):
            record["HetJobId"] = component[1]
        yield record


def id_of(record: Record) -> str:
    """The id by which users know the job."""
    if "ArrayJobId" not in record or "ArrayTaskId" not in record:
        return record.get("HetJobId", record["JobId"])
    task = record["ArrayTaskId"]
    return f"{record['ArrayJobId']}_{task if task.isdigit() else f'[{task}]'}"


def number_of(record: Record, field: str) -> int:
    """The field's number, or 0 where it has a word such as "Unknown"."""
    value = record.get(field, "")
    return int(value) if re.fullmatch("[0-9]{1,18}", value) else 0
