"""Takes named fields out of a reply, for secrets that a service makes up itself."""

import re
from collections.abc import Collection
from typing import Any

from ..http.responses import Response
from ..util.replies import to_json
from .secrets import HIDDEN

_SHORTEST_SECRET = 8  # a shorter value would match ordinary text
_WORD = re.compile(rf"[\w-]{{{_SHORTEST_SECRET},}}")


def without_fields(names: Collection[str], response: Response) -> Response:
    """The response without these keys at any depth, and without their values in its texts."""
    if not names or response.data is None:
        return response
    data = _Hider(names, response.data).cleaned(response.data, [])
    return Response(response.status, response.headers, data if isinstance(data, str) else to_json(data))


class _Hider:
    """Masks a value wherever it stands in the object that held it, and elsewhere as a whole word.

    To look for every value in every text would cost the square of a list's length.
    """

    def __init__(self, names: Collection[str], data: Any) -> None:
        self._names = names
        # Texts may hold a key too: as JSON within JSON, as a printed dict, or in a URL.
        key = "|".join(map(re.escape, names))
        self._assignment = re.compile(
            rf"""(\b(?:{key})(?:\\*["']\s*:\s*\\*["']|=))[^"'\\&\s][^"'\\&\n]*""", re.IGNORECASE
        )
        self._masks: dict[str, str] = {}
        self._collect(data)

    def cleaned(self, value: Any, nearby: list[str]) -> Any:
        if isinstance(value, str):
            for secret in nearby:
                value = value.replace(secret, HIDDEN)
            if self._masks:
                value = _WORD.sub(lambda word: self._masks.get(word[0], word[0]), value)
            return self._assignment.sub(rf"\1{HIDDEN}", value)
        if isinstance(value, list):
            return [self.cleaned(item, nearby) for item in value]
        if not isinstance(value, dict):
            return value
        nearby = nearby + self._secrets_of(value)
        return {key: self.cleaned(item, nearby) for key, item in value.items() if key not in self._names}

    def _collect(self, value: Any) -> None:
        if isinstance(value, dict):
            self._masks |= dict.fromkeys(self._secrets_of(value), HIDDEN)
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._collect(item)

    def _secrets_of(self, entries: dict[str, Any]) -> list[str]:
        values = map(entries.get, self._names)
        return [one for one in values if isinstance(one, str) and len(one) >= _SHORTEST_SECRET]
