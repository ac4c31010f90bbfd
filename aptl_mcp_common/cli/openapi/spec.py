"""Reads the operations, references and security schemes of an OpenAPI document."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from ...errors import ConfigError, InexpressibleError, suggestion
from .references import Reference, SpecFiles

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
    """An OpenAPI 3 or Swagger 2 document, loaded from a file."""

    def __init__(self, path: Path) -> None:
        self._files = SpecFiles(path)
        self.document = as_object(self._files.root)
        self.is_swagger = str(self.document.get("swagger")).startswith("2")
        if not (self.is_swagger or str(self.document.get("openapi")).startswith("3")):
            raise ConfigError(f"{path} is not OpenAPI 3 or Swagger 2.")
        self.title = first_paragraph(as_object(self.document.get("info")).get("title"), 60)

    @cached_property
    def operations(self) -> list[Operation]:
        found = []
        for path, item in self._resolve_or_refuse(self.document.get("paths"), "The list of paths").items():
            node = {} if path.startswith("x-") else self._resolve_or_refuse(item, f"The path {path}")
            for method in filter(_METHODS.__contains__, node):
                operation = self._resolve_or_refuse(node[method], f"{method.upper()} {path}")
                found.append(Operation(method.upper(), path, operation, node))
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
            if not isinstance(resolved.get("$ref"), Reference):
                return resolved
            target = self._files.follow(resolved.pop("$ref"))
            # Some specs define a parameter as a list of one.
            resolved = as_object(target[0] if len(as_list(target)) == 1 else target) | resolved
        raise InexpressibleError("its references form a cycle")

    def parameters_of(self, operation: Operation) -> dict[tuple[str, str], Node]:
        """Return an operation's parameters and those of its path, by their place and name."""
        listed = [*as_list(operation.path_item.get("parameters")), *as_list(operation.node.get("parameters"))]
        return {(str(one.get("in")), str(one.get("name"))): one for one in map(self.resolve, listed)}

    def _resolve_or_refuse(self, node: object, what: str) -> Node:
        try:
            return self.resolve(node)
        except InexpressibleError as error:
            raise ConfigError(f"{what} cannot be read because {error}.") from None

    @property
    def base_path(self) -> str:
        """The path of the first server's URL. Its host is only an example, and must get no credentials."""
        servers = (
            [{"url": self.document.get("basePath") or ""}]
            if self.is_swagger
            else self.document.get("servers")
        )
        server = as_object(next(iter(as_list(servers)), None))
        url = str(server.get("url", ""))
        for name, variable in as_object(server.get("variables")).items():
            url = url.replace(f"{{{name}}}", str(as_object(variable).get("default", "")))
        path = re.sub(r"^([^/]*:)?//[^/]*", "", url).strip("./")
        return f"/{path}" if path else ""

    def login_schemes(self, operations: Sequence[Operation]) -> Iterator[Node]:
        """Return the security schemes that these operations name, or all declared ones if they name none."""
        resolve = partial(self._resolve_or_refuse, what="A security scheme")
        components = resolve(self.document.get("components"))
        declared = resolve(components.get("securitySchemes") or self.document.get("securityDefinitions"))
        names = [
            name
            for one in operations
            for requirement in as_list(one.node.get("security", self.document.get("security")))
            for name in as_object(requirement)
        ]
        return (resolve(declared.get(name)) for name in dict.fromkeys(names or declared))
