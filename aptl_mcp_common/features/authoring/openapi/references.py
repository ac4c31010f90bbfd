"""Follows the `$ref` links of a spec, within its file and to other files in its folder."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aptl_mcp_common.config.files import is_file
from aptl_mcp_common.errors import AptlError, UnusableFileError

from .reading import MAX_SPEC_BYTES, Allowance, read_document

MAX_FILES = 2000


class InexpressibleError(AptlError):
    """An operation of an OpenAPI spec cannot be written as a query.

    The message is a clause that gives the reason, and is shown after the word "because".
    """


class Reference(str):
    """The text of a `$ref`, with the file that it was written in."""

    origin: Path

    @property
    def target(self) -> tuple[str, str]:
        """The file and the JSON pointer that it names. Two references to one place have the same target."""
        name, _, pointer = map(unquote, self.partition("#"))
        return os.path.normpath(self.origin.parent / name if name else self.origin), pointer


class SpecFiles:
    """The files of one spec. Each is read when a reference first leads to it.

    A spec is someone else's file, so it can make us read nothing outside its folder, and nothing remote.
    """

    def __init__(self, path: Path) -> None:
        self._folder = path.parent.resolve()
        path = self._folder / path.name
        self._allowance = Allowance()
        self.root = _read(path, self._allowance)
        self._documents: dict[str, Any] = {str(path): self.root}
        self._failures: dict[str, str] = {}
        self._bytes_read = 0

    def follow(self, reference: Reference) -> Any:
        """Return the value that a reference names, or raise `InexpressibleError`."""
        address = reference.partition("#")[0]
        if ":" in address or address.startswith("//"):
            raise InexpressibleError(f"it refers to a URL ({address}); save that file beside the spec")
        file, pointer = reference.target
        if file not in self._documents and (fault := self._failures.get(file) or self._load(file)):
            self._failures[file] = fault
            raise InexpressibleError(f"it refers to {address}, {fault}")
        target = self._documents[file]
        try:
            if pointer and not pointer.startswith("/"):
                raise LookupError(pointer)
            for escaped in pointer.split("/")[1:]:
                step = escaped.replace("~1", "/").replace("~0", "~")
                target = target[step if isinstance(target, dict) and step in target else int(step)]
        except (LookupError, TypeError, ValueError):
            raise InexpressibleError(f"it refers to {reference}, which is not in the file") from None
        return target

    def _load(self, file: str) -> str | None:
        """Read a file into `_documents`, or return why it cannot be read."""
        if "\0" in file or not Path(os.path.realpath(file)).is_relative_to(self._folder):
            return "which is outside the spec's folder"
        if not is_file(path := Path(file)):
            return "which is not in the spec's folder; download the spec with all its files"
        self._bytes_read += path.stat().st_size
        if self._bytes_read > MAX_SPEC_BYTES or len(self._documents) > MAX_FILES:
            return f"but a spec may refer to at most {MAX_FILES:,} files, of {MAX_SPEC_BYTES:,} bytes in all"
        try:
            self._documents[file] = _read(path, self._allowance)
        except UnusableFileError as error:
            return f"which cannot be read: {str(error).rstrip('.')}"
        return None


def _read(path: Path, allowance: Allowance) -> Any:
    """Parse a file, and turn the text of each `$ref` into a `Reference`."""
    document = read_document(path, allowance)
    pending, seen = [document], set()
    while pending:
        node = pending.pop()
        if not isinstance(node, dict | list) or id(node) in seen:  # a YAML alias can form a cycle
            continue
        seen.add(id(node))
        if isinstance(node, dict) and isinstance(node.get("$ref"), str):
            node["$ref"] = Reference(node["$ref"])
            node["$ref"].origin = path
        pending += node.values() if isinstance(node, dict) else node
    return document
