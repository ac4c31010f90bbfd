"""Gives every paged tool the arguments `limit` and `cursor`, however its service pages."""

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
from ..payloads.replies import fit_items, json_size, report_dropped, room_left, to_json


class _Cursor(NamedTuple):
    """The position of the next page. The agent sees it as an opaque base64 string."""

    search: int
    """A checksum of the tool's name and its other arguments."""
    now_ms: NonNegativeInt
    """When the first page was requested, so that `15m` means the same on every page."""
    offset: NonNegativeInt = 0
    """How many items earlier pages have returned."""
    after: Any = None
    """The sort key or the service's token that fills `{after}`."""
    shown: NonNegativeInt = 0
    """How many items have been returned from the service's page that the token refers to."""
    size: NonNegativeInt = 0
    """The size with which that page was requested. It is fetched again with the same size."""

    def __str__(self) -> str:
        return urlsafe_b64encode(to_json(self).encode()).decode().rstrip("=")


_CURSOR = TypeAdapter(_Cursor)


def paging_arguments(paging: Paging) -> dict[str, dict[str, Any]]:
    return {
        "limit": {
            "type": "integer",
            "description": "Rows per page.",
            "minimum": 1,
            "maximum": paging.max_limit,
            "default": paging.limit,
        },
        "cursor": {
            "type": "string",
            "description": "The last next_cursor; keep other arguments.",
        },
    }


class Page:
    """The page that one call asks for. The request's `placeholders` show how the service pages."""

    def __init__(
        self, paging: Paging, placeholders: Collection[str], tool: str, values: Mapping[str, Any]
    ) -> None:
        self._paging = paging
        self._limit: int = values["limit"]
        other_arguments = sorted(
            (name, one) for name, one in values.items() if name not in ("limit", "cursor")
        )
        search = zlib.crc32(to_json([tool, other_arguments]).encode())
        self._cursor = _Cursor(search, int(time.time() * 1000))
        try:
            if "cursor" in values:
                self._cursor = _CURSOR.validate_json(urlsafe_b64decode(values["cursor"] + "=="))
            self.now = datetime.fromtimestamp(self._cursor.now_ms / 1000, UTC)
        except (ValueError, OverflowError, OSError):
            raise ToolError("The cursor is not valid. Copy next_cursor exactly as it was returned.") from None
        if self._cursor.search != search:
            raise ToolError("The cursor belongs to another search. Repeat that search's arguments.")
        offset, self._size = self._cursor.offset, self._cursor.size or self._limit
        self._fetches_all = not {"offset", "end", "page", "after"}.intersection(placeholders)
        # The response may begin with items that earlier pages have already returned.
        if "after" in placeholders:
            self._skip = self._cursor.shown
        elif "page" in placeholders:
            self._skip = offset % self._size
        else:
            self._skip = 0 if "offset" in placeholders else offset
        self._full_page_length = self._size + (
            0 if {"after", "page"}.intersection(placeholders) else self._skip
        )
        self.position = {
            "limit": self._size,
            "offset": offset,
            "end": offset + self._size,
            "page": offset // self._size + 1,
            "after": self._cursor.after,
        }

    def reply(
        self,
        head: Mapping[str, Any],
        items: Any,
        response: Evaluator,
        redact: Callable[[Any], Any],
        limit: int,
    ) -> dict[str, Any]:
        """Return `head` with the items that fit in `limit`, and a cursor to the first one left out."""
        total = self.total(response)
        # Go encodes an empty list as null.
        if items is None and (total == 0 or response.value_of("@") is None):
            items = []
        if not isinstance(items, list):
            raise ToolError(
                "The service's response does not contain the list that the config expects. "
                "This does not mean that nothing matched. Try again, or tell the operator."
            )
        if total and not items and not self._cursor.offset and not (self._fetches_all or self._paging.next):
            raise ToolError(f"The service counts {total} matches, but sent none of them. Try again.")
        total = len(items) if self._fetches_all else total
        wanted = redact(items[self._skip : self._skip + self._limit])

        def envelope(count: int) -> dict[str, Any]:
            return {
                **head,
                **({} if total is None else {"total": total}),
                **self._continuation(self._next_cursor(count, items, total, response)),
                "data": [],
                **report_dropped("data", count, len(wanted)),
            }

        # Most pages fit, and one is measured far sooner as a whole than item by item.
        if len(wanted) < 2 or json_size(wanted[:1]) * len(wanted) <= limit:
            whole = envelope(len(wanted)) | {"data": wanted}
            if room_left(whole, limit) >= 0:
                return whole
        return fit_items("data", wanted, envelope, limit)

    def _continuation(self, cursor: _Cursor | None) -> dict[str, Any]:
        if cursor and self._paging.after and cursor.after is None:
            warning = "There may be more results, but the service gave no sort key to continue from."
            return {"partial": True, "warning": warning}
        return {"next_cursor": str(cursor)} if cursor else {}

    def total(self, response: Evaluator) -> int | None:
        """Return the number of items on all pages, if the service gives it."""
        total = str(response.value_of(self._paging.total)) if self._paging.total else ""
        return int(total) if total.isdecimal() else None

    def _next_cursor(
        self, kept: int, items: list[Any], total: int | None, response: Evaluator
    ) -> _Cursor | None:
        """Return the cursor that follows a page of `kept` items, or `None` if that page is the last."""
        shown = self._skip + kept
        cursor = self._cursor._replace(offset=self._cursor.offset + kept)
        if self._paging.next:
            if shown < len(items):
                return cursor._replace(shown=shown, size=self._size)
            token = response.value_of(self._paging.next)
            has_next_page = token not in (None, "", False, self._cursor.after)
            return cursor._replace(after=token, shown=0, size=0) if has_next_page else None
        may_be_more = len(items) >= self._full_page_length if total is None else cursor.offset < total
        if not kept or not (shown < len(items) or may_be_more):
            return None
        if not self._paging.after:
            return cursor
        sort_keys = response.value_of(self._paging.after)
        has_one_each = isinstance(sort_keys, list) and len(sort_keys) == len(items)
        return cursor._replace(after=sort_keys[shown - 1] if has_one_each else None)
