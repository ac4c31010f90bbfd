"""The tools that read, write, list and transfer files."""

import base64
import hashlib
import math
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from pydantic import Field

from ...channels.filesystem import MAX_FILE_BYTES
from ...errors import ToolError
from ...tool import CallContext, Reply, Tool
from ..files.local import LocalFile, check_transfer_size
from ..files.names import MAX_PATH_BYTES, path_to_text
from ..files.pages import file_page, folder_page
from ..files.remote import RemoteFiles
from ..output.store import shorten
from .context import Arguments, Milliseconds, ShellContext
from .reports import wait_for_job

MAX_WRITE_BYTES = 4 * 2**20

PathText = Annotated[str, Field(min_length=1, max_length=4 * MAX_PATH_BYTES)]
Work = Callable[[RemoteFiles, bytes], Awaitable[Reply]]


class ReadFile(Arguments):
    """The arguments of `read_file`."""

    path: PathText
    offset: int = Field(0, ge=-(2**53), le=2**53)
    """Byte offset. Negative counts from the end."""
    length: int | None = Field(None, ge=1)
    """Maximum bytes to read."""


class WriteFile(Arguments):
    """The arguments of `write_file`."""

    path: PathText
    content: str
    encoding: Literal["text", "base64"] = "text"


class ListFiles(Arguments):
    """The arguments of `list_files`."""

    path: PathText = "~"
    offset: int = Field(0, ge=0)
    """Entries to skip."""


class Transfer(Arguments):
    """The arguments of `upload_file` and `download_file`."""

    path: PathText
    """Path on the target."""
    local_path: PathText
    """Path in the transfer folder."""
    timeout: Milliseconds = 600_000
    """In milliseconds."""


class _TransferDigest:
    """Counts and hashes the bytes of a transfer, and stops it at the size limit."""

    def __init__(self) -> None:
        self._size = 0
        self._hash = hashlib.sha256()

    def add(self, block: bytes) -> bytes:
        self._size += len(block)
        check_transfer_size(self._size)
        self._hash.update(block)
        return block

    def reply(self, local: LocalFile) -> Reply:
        return {"local_path": local.name, "bytes": self._size, "sha256": self._hash.hexdigest()}


class _FileTools:
    """The handlers of the file tools."""

    def __init__(self, shells: ShellContext) -> None:
        self._shells = shells

    async def read_file(self, arguments: ReadFile, context: CallContext) -> Reply:
        async def work(files: RemoteFiles, path: bytes) -> Reply:
            keys = _path_key(path, context)
            return await file_page(files, path, arguments.offset, arguments.length, keys, context.reply_limit)

        return await self._run(work, arguments, context)

    async def list_files(self, arguments: ListFiles, context: CallContext) -> Reply:
        async def work(files: RemoteFiles, path: bytes) -> Reply:
            keys = _path_key(path, context)
            return await folder_page(files, path, arguments.offset, keys, context.reply_limit)

        return await self._run(work, arguments, context)

    async def write_file(self, arguments: WriteFile, context: CallContext) -> Reply:
        content = _decoded_content(arguments)

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            return {"bytes": len(content), "created": await files.write(path, [content])}

        return await self._run(work, arguments, context)

    async def upload_file(self, arguments: Transfer, context: CallContext) -> Reply:
        local, digest = self._local(arguments), _TransferDigest()

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            with local.reading() as blocks:
                await files.write(path, map(digest.add, blocks))
            return digest.reply(local)

        return await self._run(work, arguments, context)

    async def download_file(self, arguments: Transfer, context: CallContext) -> Reply:
        local, digest = self._local(arguments), _TransferDigest()

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            check_transfer_size(await files.size(path))
            with local.replacing() as write:
                await files.read(path, 0, MAX_FILE_BYTES + 1, lambda block: write(digest.add(block)))
            return digest.reply(local)

        return await self._run(work, arguments, context)

    def _local(self, arguments: Transfer) -> LocalFile:
        folder = self._shells.container(arguments).transfer_folder
        if folder is None:
            raise ToolError("That container has no transfer_folder. Use read_file or write_file.")
        return LocalFile(folder, arguments.local_path)

    async def _run(
        self, work: Work, arguments: ReadFile | WriteFile | ListFiles | Transfer, context: CallContext
    ) -> Reply:
        """Run `work` on the call's path as a job with a timeout, and return its reply."""
        from ..files.access import start_on_files  # listing tools does not need the engine

        shells, reply = self._shells, dict[str, object]()

        async def fill_reply(files: RemoteFiles) -> None:
            path = files.locate(arguments.path)
            reply.update({**_path_key(path, context), **await work(files, path)})

        container = shells.container(arguments)
        timeout = (arguments.timeout if isinstance(arguments, Transfer) else container.max_wait) / 1000
        job = start_on_files(shells.manager, shells.target(arguments), fill_reply, timeout, context.caller)
        await wait_for_job(job, math.inf, context)
        if job.failure and not reply:  # if the work finished, a later failure of its channel is ignored
            raise job.failure
        return reply


def file_tools(shells: ShellContext) -> list[Tool]:
    name, handlers = shells.config.target_name, _FileTools(shells)
    with_container = shells.with_container_argument
    tools = [
        Tool(
            "read_file",
            f"Read a file on {name} as text, or base64 if binary. Pass next_offset as offset for more. "
            "Relative paths start at the home folder.",
            handlers.read_file,
            arguments=with_container(ReadFile),
            read_only=True,
        ),
        Tool(
            "write_file",
            f"Create or replace a file of up to {MAX_WRITE_BYTES // 2**20} MiB on {name}. Its folder must "
            "exist. On failure, the old file is intact.",
            handlers.write_file,
            arguments=with_container(WriteFile),
            idempotent=True,
        ),
        Tool(
            "list_files",
            f"List a folder on {name}, sorted by name. Pass next_offset as offset for more.",
            handlers.list_files,
            arguments=with_container(ListFiles),
            read_only=True,
        ),
    ]
    if any(one.transfer_folder is not None for one in shells.config.served_containers.values()):
        transfers = [
            ("upload_file", f"this server's transfer folder to {name}", handlers.upload_file),
            ("download_file", f"{name} to this server's transfer folder", handlers.download_file),
        ]
        tools += [
            Tool(
                tool,
                f"Copy a file of up to {MAX_FILE_BYTES // 2**30} GiB from {route}, replacing any old file.",
                handler,
                arguments=with_container(Transfer),
                idempotent=True,
            )
            for tool, route, handler in transfers
        ]
    return tools


def _decoded_content(arguments: WriteFile) -> bytes:
    content = arguments.content.encode()
    if arguments.encoding == "base64":
        try:
            content = base64.b64decode(content.translate(None, b" \t\r\n"), validate=True)
        except ValueError as error:
            raise ToolError(f"content is not base64: {error}. Nothing was written.") from None
    if len(content) > MAX_WRITE_BYTES:
        raise ToolError(f"content may have at most {MAX_WRITE_BYTES // 2**20} MiB. Nothing was written.")
    return content


def _path_key(path: bytes, context: CallContext) -> Reply:
    return {"path": shorten(path_to_text(path), context.reply_limit // 4)}
