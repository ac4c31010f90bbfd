"""The tools for files."""

import base64
import hashlib
import math
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from pydantic import Field

from ...channels.filesystem import MAX_FILE_BYTES
from ...errors import ToolError
from ...tool import CallContext, Reply, Tool
from ...util.replies import to_json
from ..files.local import LocalFile, check_size
from ..files.names import MAX_PATH_BYTES, spelt
from ..files.pages import file_page, folder_page
from ..files.remote import RemoteFiles
from .context import Arguments, Milliseconds, Workbench
from .reports import short, wait_for_job

MAX_WRITE_BYTES = 4 * 2**20
_ROOM_FOR_KEYS = 200

PathText = Annotated[str, Field(min_length=1, max_length=4 * MAX_PATH_BYTES)]
Work = Callable[[RemoteFiles, bytes], Awaitable[Reply]]


class ReadFile(Arguments):
    path: PathText
    offset: int = Field(0, ge=-(2**53), le=2**53)
    """In bytes. A negative one counts from the end."""
    length: int | None = Field(None, ge=1)
    """At most this many bytes."""


class WriteFile(Arguments):
    path: PathText
    content: str
    encoding: Literal["text", "base64"] = "text"


class ListFiles(Arguments):
    path: PathText = "~"
    offset: int = Field(0, ge=0)


class Transfer(Arguments):
    path: PathText
    """The file on the target."""
    local_path: PathText
    """The file within the transfer folder."""
    timeout: Milliseconds = 600_000


class _Tally:
    """The size and the hash of what a transfer moved."""

    def __init__(self) -> None:
        self._size = 0
        self._hash = hashlib.sha256()

    def add(self, block: bytes) -> bytes:
        self._size += len(block)
        check_size(self._size)
        self._hash.update(block)
        return block

    def reply(self, local: LocalFile) -> Reply:
        return {"local_path": local.name, "bytes": self._size, "sha256": self._hash.hexdigest()}


class _FileTools:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench

    async def read_file(self, arguments: ReadFile, context: CallContext) -> Reply:
        async def work(files: RemoteFiles, path: bytes) -> Reply:
            return await file_page(files, path, arguments.offset, arguments.length, _room(path, context))

        return await self._run(work, arguments, context)

    async def list_files(self, arguments: ListFiles, context: CallContext) -> Reply:
        async def work(files: RemoteFiles, path: bytes) -> Reply:
            return await folder_page(files, path, arguments.offset, _room(path, context))

        return await self._run(work, arguments, context)

    async def write_file(self, arguments: WriteFile, context: CallContext) -> Reply:
        content = _content_of(arguments)

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            return {"bytes": len(content), "created": await files.write(path, [content])}

        return await self._run(work, arguments, context)

    async def upload_file(self, arguments: Transfer, context: CallContext) -> Reply:
        local, tally = self._local(arguments), _Tally()

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            with local.reading() as blocks:
                await files.write(path, map(tally.add, blocks))
            return tally.reply(local)

        return await self._run(work, arguments, context)

    async def download_file(self, arguments: Transfer, context: CallContext) -> Reply:
        local, tally = self._local(arguments), _Tally()

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            check_size(await files.size(path))
            with local.replacing() as write:
                await files.read(path, 0, MAX_FILE_BYTES + 1, lambda block: write(tally.add(block)))
            return tally.reply(local)

        return await self._run(work, arguments, context)

    def _local(self, arguments: Transfer) -> LocalFile:
        folder = self._bench.container(arguments).transfer_folder
        if folder is None:
            raise ToolError("That container has no transfer_folder. Use read_file or write_file.")
        return LocalFile(folder, arguments.local_path)

    async def _run(
        self, work: Work, arguments: ReadFile | WriteFile | ListFiles | Transfer, context: CallContext
    ) -> Reply:
        from ..files.access import start_on_files  # asyncssh is slow to import, and listing needs none

        bench, reply = self._bench, dict[str, object]()

        async def fill_reply(files: RemoteFiles) -> None:
            path = files.locate(arguments.path)
            reply.update(path=_shown(path, context), **await work(files, path))

        wait = arguments.timeout if isinstance(arguments, Transfer) else bench.container(arguments).max_wait
        job = start_on_files(bench.manager, bench.target(arguments), fill_reply, wait / 1000, context.caller)
        await wait_for_job(job, math.inf, context)
        if job.failure and not reply:  # work that was done stays done, whatever became of its channel
            raise job.failure
        return reply


def file_tools(bench: Workbench) -> list[Tool]:
    name, tools, choosing = bench.config.target_name, _FileTools(bench), bench.choosing_container
    offered = [
        Tool(
            "read_file",
            f"Read a file on {name}: as text, or else as base64. If the reply has next_offset, pass it as "
            "offset for more. Relative paths start at the home folder.",
            tools.read_file,
            arguments=choosing(ReadFile),
            read_only=True,
        ),
        Tool(
            "write_file",
            f"Create or replace a file on {name}, of up to {MAX_WRITE_BYTES // 2**20} MiB, in a folder that "
            "exists. A failure leaves the old file whole.",
            tools.write_file,
            arguments=choosing(WriteFile),
            idempotent=True,
        ),
        Tool(
            "list_files",
            f"List a folder on {name}, by name. If the reply has next_offset, pass it as offset for more.",
            tools.list_files,
            arguments=choosing(ListFiles),
            read_only=True,
        ),
    ]
    if any(one.transfer_folder is not None for one in bench.config.served_containers.values()):
        ways = [
            ("upload_file", f"this server's transfer folder to {name}", tools.upload_file),
            ("download_file", f"{name} to this server's transfer folder", tools.download_file),
        ]
        offered += [
            Tool(
                tool,
                f"Copy a file of up to {MAX_FILE_BYTES // 2**30} GiB from {way}, replacing any of that name.",
                handler,
                arguments=choosing(Transfer),
                idempotent=True,
            )
            for tool, way, handler in ways
        ]
    return offered


def _content_of(arguments: WriteFile) -> bytes:
    content = arguments.content.encode()
    if arguments.encoding == "base64":
        try:
            content = base64.b64decode(content.translate(None, b" \t\r\n"), validate=True)
        except ValueError as error:
            raise ToolError(f"content is not base64: {error}. Nothing was written.") from None
    if len(content) > MAX_WRITE_BYTES:
        raise ToolError(f"content may have at most {MAX_WRITE_BYTES // 2**20} MiB. Nothing was written.")
    return content


def _shown(path: bytes, context: CallContext) -> str:
    return short(spelt(path), context.reply_limit // 4)


def _room(path: bytes, context: CallContext) -> int:
    return context.reply_limit - _ROOM_FOR_KEYS - len(to_json(_shown(path, context)))
