"""Reads the operations, references and security schemes of an OpenAPI document."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ...errors import ConfigError, InexpressibleError, suggestion
from .reading import read_document

Node = dict[str, Any]

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_MAX_REFERENCE_CHAIN = 32


def as_object(value: object) -> Node:
    """Return the value if it is an object, else an empty one. Real specs put nulls and strings anywhere."""
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def first_paragraph(text: object, length: int) -> str:
    """Return the first paragraph on one line of at most `length` characters, to save the agent's context."""
    paragraph = text.strip().partition("\n\n")[0][: length * 4] if isinstance(text, str) else ""
    return textwrap.shorten(paragraph, length, placeholder="...")


@dataclass(frozen=True)
class Operation:
    """One HTTP method on one path of the spec."""

    method: str
    path: str
    node: Node
    path_item: Node

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def id(self) -> str:
        return str(self.node.get("operationId") or self.route)

    @property
    def short_id(self) -> str:
        """The id without the dotted module path that some generators put before it."""
        return self.id.rpartition(".")[2] if re.fullmatch(r"\w+(\.\w+){2,}", self.id) else self.id

    @property
    def tags(self) -> list[str]:
        return [tag for tag in as_list(self.node.get("tags")) if isinstance(tag, str)]

    @property
    def summary(self) -> str:
        return first_paragraph(self.node.get("summary") or self.node.get("description"), 120)


class Spec:
    """An OpenAPI 3 document, loaded from a file."""

    def __init__(self, path: Path) -> None:
        self._document = as_object(read_document(path))
        if not str(self._document.get("openapi")).startswith("3"):
            kind = "Swagger 2; convert it to" if "swagger" in self._document else "not"
            raise ConfigError(f"{path} is {kind} OpenAPI 3.")
        self.title = first_paragraph(as_object(self._document.get("info")).get("title"), 60)

    @cached_property
    def operations(self) -> list[Operation]:
        found = []
        for path, item in as_object(self._document.get("paths")).items():
            try:
                node = self.resolve(item)
            except InexpressibleError as error:
                raise ConfigError(f"The path {path} cannot be read because {error}.") from None
            found += [
                Operation(one.upper(), path, as_object(node[one]), node) for one in node if one in _METHODS
            ]
        return found

    def choose(self, ids: Sequence[str], tags: Sequence[str]) -> list[Operation]:
        """Return the operations with these ids or tags. A short id or `METHOD /path` also counts as an id."""
        chosen, mistakes = [], []
        for wanted in chain.from_iterable(map(self._split, ids)):
            found = [one for one in self.operations if wanted == one.id]
            found = found or [one for one in self.operations if wanted in (one.short_id, one.route)]
            if len(found) > 1:
                mistakes.append(
                    f"{wanted} is ambiguous. It matches: {', '.join(one.route for one in found)}."
                )
            elif not found:
                nearest = suggestion(wanted, (one.short_id for one in self.operations))
                mistakes.append(f"There is no operation {wanted}.{nearest}")
            chosen += found
        for wanted in tags:
            found = [one for one in self.operations if wanted.casefold() in map(str.casefold, one.tags)]
            if not found:
                nearest = suggestion(wanted, {tag for one in self.operations for tag in one.tags})
                mistakes.append(f"No operation has the tag {wanted}.{nearest}")
            chosen += found
        if mistakes:
            raise ConfigError("\n".join([*mistakes, "Leave out --operation and --tag to list them all."]))
        return list({one.route: one for one in chosen}.values())

    def _split(self, typed: str) -> list[str]:
        """Split a comma-separated list of ids, unless the whole string is itself an id."""
        whole = "," not in typed or any(typed in (one.id, one.route) for one in self.operations)
        return [typed] if whole else [part.strip() for part in typed.split(",") if part.strip()]

    def resolve(self, node: object) -> Node:
        """Follow `$ref` to the object that it names. Keys beside a `$ref` override those of its target."""
        resolved = as_object(node)
        for _ in range(_MAX_REFERENCE_CHAIN):
            if not isinstance(resolved.get("$ref"), str):
                return resolved
            resolved = as_object(self._follow(resolved.pop("$ref"))) | resolved
        raise InexpressibleError("its references form a cycle")

    def _follow(self, reference: str) -> object:
        if not reference.startswith("#/"):
            raise InexpressibleError(f"it refers to another file ({reference}); bundle the spec into one")
        target: Any = self._document
        for escaped in unquote(reference).split("/")[1:]:
            step = escaped.replace("~1", "/").replace("~0", "~")
            try:
                target = target[step if isinstance(target, dict) and step in target else int(step)]
            except (LookupError, TypeError, ValueError):
                raise InexpressibleError(f"it refers to {reference}, which is not in the file") from None
        return target

    @property
    def base_path(self) -> str:
        """The path of the first server's URL. Its host is only an example, and must get no credentials."""
        server = as_object(next(iter(as_list(self._document.get("servers"))), None))
        url = str(server.get("url", ""))
        for name, variable in as_object(server.get("variables")).items():
            url = url.replace(f"{{{name}}}", str(as_object(variable).get("default", "")))
        path = re.sub(r"^([^/]*:)?//[^/]*", "", url).strip("./")
        return f"/{path}" if path else ""

    def login_schemes(self, operations: Sequence[Operation]) -> Iterator[Node]:
        """Return the security schemes that these operations name, or all declared ones if they name none."""
        declared = as_object(as_object(self._document.get("components")).get("securitySchemes"))
        names = [
            name
            for one in operations
            for requirement in as_list(one.node.get("security", self._document.get("security")))
            for name in as_object(requirement)
        ]
        return (as_object(declared.get(name)) for name in dict.fromkeys(names or declared))
