"""Reads the operations, references and security schemes of an OpenAPI document."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from aptl_mcp_common.config.files import absolute
from aptl_mcp_common.errors import ConfigError, suggestion

from .files import InexpressibleError, Reference, SpecFiles

Node = dict[str, Any]

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_MAX_REFERENCE_CHAIN = 32
_MAX_PARAMETERS = 1000
_MAX_URL_CHARS = 2000
MAX_RESOLVED_CHARS = 64 * 2**20
"""The limit on all that one command reads through references. Each use of a part counts again."""
_CHARS_PER_VALUE = 32


def as_object(value: object) -> Node:
    """Return the value if it is an object, else an empty one. Real specs put nulls and strings anywhere."""
    return dict(value) if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def first_paragraph(text: object, length: int) -> str:
    """Return the first paragraph on one line of at most `length` characters, to save the agent's context."""
    paragraph = text.strip().partition("\n\n")[0][: length * 4] if isinstance(text, str) else ""
    return textwrap.shorten(paragraph, length, placeholder="...")


def _size_of(node: Node) -> int:
    """Estimate what one use of an object costs. Each object inside it is counted when that is used."""
    size = 4 * _CHARS_PER_VALUE
    for key, value in node.items():
        items = value if isinstance(value, list | dict) else (value,)
        size += len(key) + sum(_CHARS_PER_VALUE + (len(one) if isinstance(one, str) else 0) for one in items)
    return size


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
        given = self.node.get("operationId")
        return str(given) if given and isinstance(given, str | int) else self.route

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

    def __init__(self, file: str) -> None:
        self._path = path = absolute(file)
        self._files = SpecFiles(path)
        self._chars_left = MAX_RESOLVED_CHARS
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
            self._chars_left -= _size_of(resolved)
            if self._chars_left < 0:
                raise ConfigError(
                    f"{self._path} takes more than {MAX_RESOLVED_CHARS:,} characters once its references are "
                    "expanded. Nothing was written. Choose fewer operations, or remove parts from the file."
                )
            if not isinstance(resolved.get("$ref"), Reference):
                return resolved
            target = self._files.follow(resolved.pop("$ref"))
            # Some specs define a parameter as a list of one.
            resolved = as_object(target[0] if len(as_list(target)) == 1 else target) | resolved
        raise InexpressibleError("its references form a cycle")

    def parameters_of(self, operation: Operation) -> dict[tuple[str, str], Node]:
        """Return an operation's parameters and those of its path, by their place and name."""
        listed = [*as_list(operation.path_item.get("parameters")), *as_list(operation.node.get("parameters"))]
        parameters = [*map(self.resolve, listed)]
        if len(parameters) > _MAX_PARAMETERS:
            raise InexpressibleError(f"it has more than {_MAX_PARAMETERS:,} parameters")
        if any(isinstance(one.get(key), list | dict) for one in parameters for key in ("in", "name")):
            raise InexpressibleError("a parameter's name or place is not text")
        return {(str(one.get("in")), str(one.get("name"))): one for one in parameters}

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
            default = str(as_object(variable).get("default", ""))
            if len(url) + len(default) > _MAX_URL_CHARS:
                raise ConfigError(f"The spec's server URL is longer than {_MAX_URL_CHARS:,} characters.")
            url = url.replace(f"{{{name}}}", default)
        path = re.sub(r"^([^/]*:)?//[^/]*", "", url).strip("./")
        return f"/{path}" if path else ""

    @cached_property
    def security_schemes(self) -> dict[str, Node]:
        """The ways to log in that the spec declares, by name."""
        what = "A security scheme"
        components = self._resolve_or_refuse(self.document.get("components"), what)
        declared = components.get("securitySchemes") or self.document.get("securityDefinitions")
        schemes = self._resolve_or_refuse(declared, what)
        return {name: self._resolve_or_refuse(scheme, what) for name, scheme in schemes.items()}

    def security_of(self, operation: Operation) -> list[list[str]]:
        """Return the logins that an operation accepts, each as the names of the schemes that it needs."""
        security = operation.node.get("security", self.document.get("security"))
        return [[*self._resolve_or_refuse(one, "A security requirement")] for one in as_list(security)]
