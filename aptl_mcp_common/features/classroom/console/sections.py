"""A section is a group of the console's pages. Other features give theirs under `console_section`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from starlette.responses import Response

from .state import Console, Visit


class Page(NamedTuple):
    """A page, and the function that loads what its template shows.

    Two keys of what it loads are for the page's stream. `screens` has the terminals to keep up to date, by
    the id of their element. `version` spares the rendering for as long as its value stays the same.
    """

    template: str
    load: Callable[[Visit], Awaitable[dict[str, Any]]]
    refresh_seconds: float = 0
    """How often the template's `live` block is rendered again while the page is open. 0 means never."""
    label: str | None = None
    """Its name in the menu, if it is there."""


class Section:
    """Pages, downloads and actions, each by its path below `/console`.

    The package of a subclass has its `templates` and `static` files, in folders of those names.
    """

    icons: ClassVar[Mapping[str, str]] = {}
    """The SVG path of each icon that it adds. The menu shows the one that is named as a page's path is."""

    def __init__(self, console: Console) -> None:
        self.pages: dict[str, Page] = {}
        self.downloads: dict[str, Callable[[Visit], Awaitable[Response]]] = {}
        self.actions: dict[str, Callable[[Visit], Awaitable[str]]] = {}
        """Each takes a form, records what it does, and returns a sentence that says so."""

    @classmethod
    def package(cls) -> str:
        return cls.__module__.rpartition(".")[0]

    async def close(self) -> None:
        """Stop its work, and free what it holds."""
