"""A system's answers as JSON values, and the `System` that answers from them alone."""

from functools import cache
from typing import Any, get_type_hints

from netdiag.core.codec import decode, encode
from netdiag.core.errors import BadInput
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import is_address, literal_address
from netdiag.engine.host.answers import Lookup, Unknown
from netdiag.engine.host.system import Question, System

Record = list[dict[str, Any]]


def record_of(system: System) -> Record:
    """Every question so far, as `{"ask": [...], "answer": ...}` or `{"ask", "unknown": reason}`."""
    return [
        {"ask": list(question), "unknown": answer.reason}
        if isinstance(answer, Unknown)
        else {"ask": list(question), "answer": encode(answer)}
        for question, answer in sorted(system.answers.copy().items())
    ]


class ReplayedSystem(System):
    """Touches neither the network nor this machine's files."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        for entry in record:
            try:
                question = decode(tuple[str, ...], entry["ask"])
                if "unknown" in entry:
                    self.answers[question] = Unknown(decode(str, entry["unknown"]))
                else:
                    self.answers[question] = _checked(decode(_shape(question[0]), entry["answer"]))
            except (LookupError, TypeError, AttributeError):
                raise BadInput(
                    f"The record has a damaged entry: {shortened(repr(entry))}"
                ) from None

    def _find_out(self, question: Question, patience: float) -> object:
        if question[0] == "lookup" and (address := literal_address(question[1])):
            return Lookup((address,))
        return Unknown("the snapshot does not hold the answer")


@cache
def _shape(kind: str) -> Any:
    return get_type_hints(getattr(System, kind))["return"]


def _checked(answer: object) -> object:
    """The engine trusts that addresses are addresses, and a file may have been edited."""
    if hasattr(answer, "_fields") or not isinstance(answer, tuple):
        single = (getattr(answer, name, None) for name in ("address", "source", "gateway"))
        for found in (*getattr(answer, "addresses", ()), *filter(None, single)):
            if not is_address(getattr(found, "address", found)):
                raise TypeError
        if getattr(answer, "statuses", None) == ():
            raise TypeError
        return answer
    return tuple(map(_checked, answer))
