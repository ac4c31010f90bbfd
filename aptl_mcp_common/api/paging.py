"""One way of paging for the agent, `limit` and `cursor`, over each of the ways that services have."""

import time
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import NonNegativeInt, TypeAdapter

from ..config.expressions import Evaluator
from ..config.queries import Paging
from ..errors import ToolError
from ..util.replies import fit_items, report_dropped, to_json


class _Cursor(NamedTuple):
    search: int
    """A checksum of the other arguments."""
    now_ms: NonNegativeInt
    """When the first page was asked for, so that `15m` means the same on every page."""
    offset: NonNegativeInt = 0
    after: Any = None
    shown: NonNegativeInt = 0
    """How much of the page that a token names has been shown."""
    size: NonNegativeInt = 0
    """The size of that page."""

    def __str__(self) -> str:
        return urlsafe_b64encode(to_json(self).encode()).decode().rstrip("=")


_CURSOR = TypeAdapter(_Cursor)


def paging_arguments(paging: Paging) -> dict[str, dict[str, Any]]:
    return {
        "limit": {"type": "integer", "minimum": 1, "maximum": paging.max_limit, "default": paging.limit},
        "cursor": {
            "type": "string",
            "description": "The last reply's next_cursor; repeat the other arguments.",
        },
    }


class Page:
    """The page that one call asks for. `sent` names the placeholders in the query's request."""

    def __init__(self, paging: Paging, sent: Collection[str], tool: str, values: Mapping[str, Any]) -> None:
        self._paging = paging
        self._limit: int = values["limit"]
        others = sorted((name, one) for name, one in values.items() if name not in ("limit", "cursor"))
        search = zlib.crc32(to_json([tool, others]).encode())
        self._at = _Cursor(search, int(time.time() * 1000))
        try:
            if "cursor" in values:
                self._at = _CURSOR.validate_json(urlsafe_b64decode(values["cursor"] + "=="))
            self.now = datetime.fromtimestamp(self._at.now_ms / 1000, UTC)
        except (ValueError, OverflowError, OSError):
            raise ToolError("The cursor is not one that this tool gave. Copy next_cursor whole.") from None
        if self._at.search != search:
            raise ToolError("The cursor belongs to another search. Repeat that call's other arguments.")
        offset, self._size = self._at.offset, self._at.size or self._limit
        self._is_whole = not {"offset", "end", "page", "after"}.intersection(sent)
        if "after" in sent:
            self._skip = self._at.shown
        elif "page" in sent:
            self._skip = offset % self._size
        else:
            self._skip = 0 if "offset" in sent else offset
        self._asked = self._size + (0 if {"after", "page"}.intersection(sent) else self._skip)
        self.position = {
            "limit": self._size,
            "offset": offset,
            "end": offset + self._size,
            "page": offset // self._size + 1,
            "after": self._at.after,
        }

    def reply(
        self, head: Mapping[str, Any], items: Any, reply: Evaluator, hide: Callable[[Any], Any], limit: int
    ) -> dict[str, Any]:
        """Return `head` with the items that fit in `limit`, and a cursor to the first one left out."""
        total = self._total(reply)
        if items is None and (total == 0 or reply.value_of("@") is None):  # how Go writes an empty list
            items = []
        if not isinstance(items, list):
            raise ToolError("The service's reply does not hold the list that the config expects.")
        total = len(items) if self._is_whole else total
        wanted = hide(items[self._skip : self._skip + self._limit])

        def envelope(count: int) -> dict[str, Any]:
            return {
                **head,
                **({} if total is None else {"total": total}),
                **self._continuation(self._next(count, items, total, reply)),
                "data": [],
                **report_dropped("data", count, len(wanted)),
            }

        return fit_items("data", wanted, envelope, limit)

    def _continuation(self, cursor: _Cursor | None) -> dict[str, Any]:
        if cursor and self._paging.after and cursor.after is None:
            warning = "There may be more results, but the service gave no sort key to continue from."
            return {"partial": True, "warning": warning}
        return {"next_cursor": str(cursor)} if cursor else {}

    def _total(self, reply: Evaluator) -> int | None:
        total = str(reply.value_of(self._paging.total)) if self._paging.total else ""
        return int(total) if total.isdecimal() else None

    def _next(self, kept: int, items: list[Any], total: int | None, reply: Evaluator) -> _Cursor | None:
        shown = self._skip + kept
        cursor = self._at._replace(offset=self._at.offset + kept)
        if self._paging.next:
            if shown < len(items):
                return cursor._replace(shown=shown, size=self._size)
            token = reply.value_of(self._paging.next)
            moves_on = token not in (None, "", False, self._at.after)
            return cursor._replace(after=token, shown=0, size=0) if moves_on else None
        may_be_more = len(items) >= self._asked if total is None else cursor.offset < total
        if not kept or not (shown < len(items) or may_be_more):
            return None
        if not self._paging.after:
            return cursor
        marks = reply.value_of(self._paging.after)
        has_one_each = isinstance(marks, list) and len(marks) == len(items)
        return cursor._replace(after=marks[shown - 1] if has_one_each else None)
