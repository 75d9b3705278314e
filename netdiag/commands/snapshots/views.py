"""What `why --save` keeps, for `why --from`."""

from netdiag.commands.snapshots.snapshot import read_versioned
from netdiag.core.codec import decode, encode, to_json
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_SNAPSHOT_BYTES
from netdiag.engine.host.lines import as_plain_text
from netdiag.facts.views import NodeView

FORMAT_KEY, FORMAT = "netdiag_views", 1


def views_text(views: list[NodeView]) -> str:
    return to_json({FORMAT_KEY: FORMAT, "views": encode(tuple(views))}, indent=1) + "\n"


def parse_views(text: str, path: str) -> tuple[NodeView, ...]:
    document = read_versioned(as_plain_text(text), path, FORMAT_KEY, FORMAT)
    try:
        views: tuple[NodeView, ...] = decode(tuple[NodeView, ...], document.get("views"))
        if not all(view.is_sound() for view in views):
            raise TypeError
    except TypeError:
        raise BadInput(f"Cannot read {path}: its views are damaged.") from None
    return views


def read_views(paths: list[str]) -> list[NodeView]:
    texts = ((read_text(path, MAX_SNAPSHOT_BYTES), path) for path in paths)
    return list(dict.fromkeys(view for text in texts for view in parse_views(*text)))
