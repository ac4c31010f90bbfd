"""Reads a clone through the `git` program, without running anything that the clone's config names.

A clone's config can name programs for diffs, signatures and more. So only its location and its refs are
read in the clone itself. Every other command runs in an empty repository that borrows the clone's objects.
"""

import os
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.logs import logger

TIMEOUT_SECONDS = 60
"""How long one git command may take."""
MAX_OUTPUT_BYTES = 256 * 2**20
"""How much one git command may print. A small clone can expand to any size, as it is compressed."""
MAX_FILE_BYTES = 16 * 2**20
_MAX_MEMORY_BYTES = 2 * 2**30

# These make git name the enclosing function in the header of each hunk.
_DIFF_DRIVERS = {
    "python": "py pyx",
    "cpp": "c h cc cpp cxx hpp",
    "java": "java",
    "golang": "go",
    "rust": "rs",
    "php": "php",
    "ruby": "rb",
    "csharp": "cs",
    "perl": "pl pm",
    "kotlin": "kt",
    "bash": "sh",
}
_PARTIAL_CLONE = re.compile(rb"^(extensions\.partialclone=|remote\..*\.promisor=true)", re.MULTILINE)


class Clone:
    """A full git clone that is only ever read. Its methods block, so call them in a thread.

    Raises:
        ToolError: `path` is not a clone, or the clone is shallow or partial.
    """

    def __init__(self, path: Path) -> None:
        # An explicit --git-dir keeps git from taking a repository in a parent directory for the clone.
        self._in_clone = f"--git-dir={path / '.git' if (path / '.git').exists() else path}"
        questions = ["--is-shallow-repository", "--show-object-format", "--git-path", "objects"]
        facts = _git([self._in_clone, "rev-parse", *questions], failure="history.clone is not a git clone")
        shallow, object_format, objects = os.fsdecode(facts).splitlines()
        if shallow == "true":
            raise ToolError(
                "history.clone is shallow, so it lacks part of the history. "
                "The operator runs `git fetch --unshallow --tags` in it."
            )
        if _PARTIAL_CLONE.search(_git([self._in_clone, "config", "--list"])):
            raise ToolError(
                "history.clone is a partial clone, which downloads its files on demand. "
                "The operator clones it again without --filter."
            )
        self._scratch = TemporaryDirectory(prefix="aptl-mcp-git-")
        _create_empty_repository(Path(self._scratch.name), object_format)
        self._variables = {"GIT_DIR": self._scratch.name, "GIT_OBJECT_DIRECTORY": objects}
        self.empty_tree = self.run("hash-object", "-t", "tree", "--stdin").decode().strip()

    def refs(self) -> dict[str, str]:
        """Return the SHA of HEAD and of each ref, by full name. An annotated tag gives what it points to."""
        listing = _git(
            [self._in_clone, "show-ref", "--head", "--dereference"], failure="history.clone has no commits"
        )
        pairs = (line.split(" ", 1) for line in listing.decode(errors="replace").split("\n") if line)
        return {name.removesuffix("^{}"): sha for sha, name in pairs}

    def run(self, *arguments: str, lines: Iterable[str] = ()) -> bytes:
        """Run a git command on the clone's objects, with `lines` as its input, and return its output."""
        stdin = "".join(f"{line}\n" for line in lines).encode()
        settings = ["-c", "core.quotePath=false", "-c", "core.bigFileThreshold=2m"]
        return _git([*settings, *arguments], self._variables, stdin)

    def contents(self, blobs: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each blob, by SHA. One too large to be source code is taken as empty."""
        contents = dict.fromkeys(blobs, b"")
        sizes = self.run("cat-file", "--batch-check=%(objectname) %(objectsize)", lines=contents).decode()
        large = {sha for sha, size in re.findall(r"(\w+) ([0-9]+)", sizes) if int(size) > MAX_FILE_BYTES}
        output, position = self.run("cat-file", "--batch", lines=contents.keys() - large), 0
        while position < len(output):
            start = output.index(b"\n", position) + 1
            sha, _, size = output[position:start].decode().partition(" blob ")
            if not size:
                raise ToolError("history.clone is damaged: a file's content is missing. Clone it again.")
            contents[sha] = output[start : start + int(size)]
            position = start + int(size) + 1
        return contents

    def close(self) -> None:
        """Delete the empty repository."""
        self._scratch.cleanup()


def _create_empty_repository(folder: Path, object_format: str) -> None:
    _git(["init", "--quiet", "--bare", "--template=", f"--object-format={object_format}", str(folder)])
    (folder / "info").mkdir()
    (folder / "info/attributes").write_text(
        "".join(
            f"*.{extension} diff={driver}\n"
            for driver, extensions in _DIFF_DRIVERS.items()
            for extension in extensions.split()
        )
    )


def _git(
    arguments: list[str],
    variables: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    *,
    failure: str = "git could not read history.clone",
) -> bytes:
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_NO_REPLACE_OBJECTS": "1",
        **(variables or {}),
    }
    with TemporaryFile() as given, TemporaryFile() as errors:
        given.write(stdin)
        given.seek(0)
        try:
            process = subprocess.Popen(
                ["git", *arguments], stdin=given, stdout=subprocess.PIPE, stderr=errors, env=environment
            )
        except FileNotFoundError:
            raise ToolError("The git program is not on PATH. The operator installs it.") from None
        output = _output_of(process)
        if process.returncode:
            # git's words may name the clone's path or a later commit, so they are for the operator alone.
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 500))
            logger.warning("%s: %s", failure, errors.read().decode(errors="replace").strip())
            raise ToolError(f"{failure}. The server's log has git's reason.")
    return output


def _output_of(process: subprocess.Popen[bytes]) -> bytes:
    """Return all that git prints, and end it if it passes the limit on time, memory or output."""
    assert process.stdout
    if hasattr(psutil, "RLIMIT_DATA"):
        with suppress(psutil.Error, OSError, ValueError):  # it has ended, or has a lower limit already
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    deadline = time.monotonic() + TIMEOUT_SECONDS
    (timer := threading.Timer(TIMEOUT_SECONDS, process.kill)).start()
    output = BytesIO()
    try:
        with process:
            while output.write(process.stdout.read(2**20)):
                if output.tell() > MAX_OUTPUT_BYTES:
                    process.kill()
                    raise ToolError(
                        f"history.clone expands to more than the limit of {MAX_OUTPUT_BYTES:,} bytes of "
                        "messages, paths or changes."
                    )
    finally:
        timer.cancel()
    if process.returncode and time.monotonic() >= deadline:
        raise ToolError(f"git took more than {TIMEOUT_SECONDS} s to read history.clone.")
    return output.getvalue()
