"""What `why --save` keeps, for `why --from`."""

from typing import NamedTuple

from netdiag.core.stored import StoredFormat
from netdiag.facts.views import NodeView

FORMAT = StoredFormat("netdiag_views", 1, "views")


class SavedViews(NamedTuple):
    views: tuple[NodeView, ...]

    def is_sound(self) -> bool:
        return all(view.is_sound() for view in self.views)


def views_text(views: list[NodeView]) -> str:
    return FORMAT.text_of(SavedViews(tuple(views)), indent=1)


def read_views(paths: list[str]) -> list[NodeView]:
    """The views in the files. A view that is in several of them counts once."""
    views = (view for path in paths for view in FORMAT.read(path, SavedViews).views)
    return list(dict.fromkeys(views))
