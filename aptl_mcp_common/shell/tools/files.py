"""The tools that read, write, list and transfer files."""

import base64
import hashlib
import math
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Literal

from anyio.lowlevel import RunVar
from pydantic import Field

from ...channels.base import MAX_FILE_BYTES
from ...concurrency.budgets import Slots
from ...errors import ToolError
from ...tool import CallContext, Reply, Tool
from ..files.local import LocalFile, check_transfer_size
from ..files.pages import file_page, folder_page
from ..files.remote import MAX_PATH_BYTES, RemoteFiles, path_to_text
from .context import Arguments, Milliseconds, ShellContext
from .reports import unit_notes, wait_for_job
from .state import shorten

MAX_WRITE_BYTES = 4 * 2**20
MAX_AT_ONCE = 32
"""How many transfers may run at once, and how many listings. Each can hold a descriptor and much memory."""
MAX_AT_ONCE_PER_CALLER = 4

_transfer_slots: RunVar[Slots] = RunVar("transfer_slots")
_listing_slots: RunVar[Slots] = RunVar("listing_slots")

PathText = Annotated[str, Field(min_length=1, max_length=4 * MAX_PATH_BYTES)]
Mode = Annotated[str | None, Field(description='Octal, such as "755".')]
Work = Callable[[RemoteFiles, bytes], Awaitable[Reply]]


class ReadFile(Arguments):
    """The arguments of `read_file`."""

    path: PathText
    offset: int = Field(0, ge=-(2**53), le=2**53, description="Byte offset. Negative counts from the end.")
    length: int | None = Field(None, ge=1, description="Maximum bytes to read.")


class WriteFile(Arguments):
    """The arguments of `write_file`."""

    path: PathText
    content: str
    encoding: Literal["text", "base64"] = "text"
    mode: Mode = None
    make_folders: bool = False


class ListFiles(Arguments):
    """The arguments of `list_files`."""

    path: PathText = "~"
    offset: int = Field(0, ge=0, description="Entries to skip.")


class ListAnyFiles(ListFiles):
    """The arguments of `list_files`, on a server that has a transfer folder."""

    transfer_folder: bool = Field(
        False, description="List the transfer folder instead. path is then within it."
    )


class Transfer(Arguments):
    """The arguments of `download_file`."""

    path: PathText = Field(description="Path on the target.")
    local_path: PathText = Field(description="Path in the transfer folder.")
    timeout: Milliseconds = Field(600_000, description="In milliseconds.")


class Upload(Transfer):
    """The arguments of `upload_file`."""

    mode: Mode = None
    make_folders: bool = False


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
        if isinstance(arguments, ListAnyFiles) and arguments.transfer_folder:
            folder = LocalFile(
                self._transfer_folder(arguments), "." if arguments.path == "~" else arguments.path
            )
            name = os.fsencode(folder.name)
            keys = {**_path_key(name, context), "transfer_folder": True}
            async with _slots(_listing_slots).one():
                return await folder_page(folder, name, arguments.offset, keys, context.reply_limit)

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            keys = _path_key(path, context)
            return await folder_page(files, path, arguments.offset, keys, context.reply_limit)

        return await self._run(work, arguments, context)

    async def write_file(self, arguments: WriteFile, context: CallContext) -> Reply:
        content, mode = _decoded_content(arguments), _parsed_mode(arguments.mode)

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            created = await files.write(path, [content], mode=mode, make_folders=arguments.make_folders)
            return {"bytes": len(content), "created": created}

        return await self._run(work, arguments, context)

    async def upload_file(self, arguments: Upload, context: CallContext) -> Reply:
        mode = _parsed_mode(arguments.mode)
        local, digest = LocalFile(self._transfer_folder(arguments), arguments.local_path), _TransferDigest()

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            with local.reading() as blocks:
                await files.write(
                    path, map(digest.add, blocks), mode=mode, make_folders=arguments.make_folders
                )
            return digest.reply(local)

        return await self._run(work, arguments, context)

    async def download_file(self, arguments: Transfer, context: CallContext) -> Reply:
        local, digest = LocalFile(self._transfer_folder(arguments), arguments.local_path), _TransferDigest()

        async def work(files: RemoteFiles, path: bytes) -> Reply:
            check_transfer_size(await files.size(path))
            async with local.replacing() as write:
                await files.read(path, 0, MAX_FILE_BYTES + 1, lambda block: write(digest.add(block)))
            return digest.reply(local)

        return await self._run(work, arguments, context)

    def _transfer_folder(self, arguments: Arguments) -> Path:
        folder = self._shells.container(arguments).transfer_folder
        if folder is None:
            raise ToolError("That container has no transfer_folder. Use read_file or write_file.")
        return folder

    async def _run(
        self, work: Work, arguments: ReadFile | WriteFile | ListFiles | Transfer, context: CallContext
    ) -> Reply:
        """Run `work` on the call's path as a job with a timeout, and return its reply."""
        from ..files.access import FileOperation  # listing tools does not need the engine

        shells, reply = self._shells, dict[str, object]()

        async def fill_reply(files: RemoteFiles) -> None:
            path = files.locate(arguments.path)
            reply.update({**_path_key(path, context), **await work(files, path)})

        timeout, slots, advice = shells.container(arguments).max_wait, None, ["Try again, or use a command."]
        if isinstance(arguments, Transfer):
            timeout, slots = arguments.timeout, _slots(_transfer_slots)
            advice = [*unit_notes(timeout), "Try again with a longer timeout."]
        elif isinstance(arguments, ListFiles):
            slots = _slots(_listing_slots)
        target, operation = shells.target(arguments), FileOperation(fill_reply, timeout / 1000, slots)
        operation.start(shells.manager, target, context.caller)
        await wait_for_job(job := operation.job, math.inf, context)
        if job.failure and not reply:  # if the work finished, a later failure of its channel is ignored
            failure = operation.explain(job.failure)
            if job.timed_out:
                failure.details["notes"] = advice
            raise failure
        return reply


def file_tools(shells: ShellContext) -> list[Tool]:
    name, handlers = shells.config.target_name, _FileTools(shells)
    with_container = shells.with_container_argument
    has_transfers = any(one.transfer_folder is not None for one in shells.config.served_containers.values())
    tools = [
        Tool(
            "read_file",
            f"Read a file on {name} as text, or base64 if binary. Page with next_offset. "
            "Relative paths start at home.",
            handlers.read_file,
            arguments=with_container(ReadFile),
            action="read_file",
            read_only=True,
        ),
        Tool(
            "write_file",
            f"Create or atomically replace a file of up to {MAX_WRITE_BYTES // 2**20} MiB on {name}.",
            handlers.write_file,
            arguments=with_container(WriteFile),
            action="write_file",
            idempotent=True,
        ),
        Tool(
            "list_files",
            f"List a folder on {name}, sorted by name. Page with next_offset.",
            handlers.list_files,
            arguments=with_container(ListAnyFiles if has_transfers else ListFiles),
            read_only=True,
        ),
    ]
    if has_transfers:
        transfers = [
            ("upload_file", f"this server's transfer folder to {name}", handlers.upload_file, Upload),
            ("download_file", f"{name} to this server's transfer folder", handlers.download_file, Transfer),
        ]
        tools += [
            Tool(
                tool,
                f"Copy a file of up to {MAX_FILE_BYTES // 2**30} GiB from {route}, replacing any old file.",
                handler,
                arguments=with_container(arguments),
                action="write_file" if arguments is Upload else "read_file",
                idempotent=True,
            )
            for tool, route, handler, arguments in transfers
        ]
    return tools


def _slots(variable: RunVar[Slots]) -> Slots:
    if not (slots := variable.get(None)):
        variable.set(slots := Slots(per_caller=MAX_AT_ONCE_PER_CALLER, total=MAX_AT_ONCE))
    return slots


def _parsed_mode(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"(0o?)?[0-7]{3,4}", text):
        raise ToolError(
            'mode must be three or four octal digits, such as "644" or "755". Nothing was written.'
        )
    return int(text, 8)


def _decoded_content(arguments: WriteFile) -> bytes:
    content = arguments.content.encode()
    if arguments.encoding == "base64":
        try:
            content = base64.b64decode(content.translate(None, b" \t\r\n"), validate=True)
        except ValueError as error:
            raise ToolError(
                f"content is not base64: {error}. Nothing was written. For plain text, leave out encoding."
            ) from None
    if len(content) > MAX_WRITE_BYTES:
        raise ToolError(
            f"content may have at most {MAX_WRITE_BYTES // 2**20} MiB. Nothing was written. "
            "Write it in parts, and join them with a command."
        )
    return content


def _path_key(path: bytes, context: CallContext) -> Reply:
    return {"path": shorten(path_to_text(path), context.reply_limit // 4)}
