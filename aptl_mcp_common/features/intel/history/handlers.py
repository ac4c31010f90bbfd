"""The handlers of the history tools, offline or through Security Context."""

import re

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.catalogue_ids import parse_id
from aptl_mcp_common.tool import CallContext, Reply

from ..knowledge.records import Json
from . import replies
from .config import History, Upstream
from .reader import HistoryReader
from .tools import ContextArguments, LeadsArguments, SearchArguments, VulnerabilityArguments
from .upstream import Context, UpstreamClient, filtered_record, fixes_with, search_row
from .view import Fix, View

_NO_HITS_NOTE = "Nothing matches, or Security Context's answer could not be read."


class Handlers:
    """Each public method but `close` is the tool of the same name."""

    def __init__(self, block: History) -> None:
        self._reader = HistoryReader(block)
        self._repo = block.repo
        self._upstream = UpstreamClient(block.upstream) if isinstance(block.upstream, Upstream) else None

    async def close(self) -> None:
        await self._reader.close()
        if self._upstream:
            await self._upstream.close()

    async def get_security_context(self, arguments: ContextArguments, context: CallContext) -> Reply:
        return await self._context(arguments, context, "get_security_context" if arguments.wait else None)

    async def create_security_context(self, arguments: ContextArguments, context: CallContext) -> Reply:
        return await self._context(arguments, context, "create_security_context")

    async def get_vulnerability_leads(self, arguments: LeadsArguments, context: CallContext) -> Reply:
        await self._check(arguments.repo, arguments.ref)
        listed = await self._upstream.context(self._repo) if self._upstream else None

        def reply(view: View) -> Json:
            fixes, limit = _fixes(view, listed), context.reply_limit
            return replies.leads(self._repo, view, fixes, arguments.severity, arguments.limit, limit)

        return await self._reader.run(arguments.ref, reply)

    async def get_vulnerability(self, arguments: VulnerabilityArguments, context: CallContext) -> Reply:
        await self._check(arguments.project, arguments.ref)
        if not self._upstream:
            return await self._reader.run(
                arguments.ref, lambda view: replies.vulnerability(self._reader, view, arguments.id)
            )
        # A withheld id is looked up too, so that it takes as long and fails in the same ways as any other.
        record = await self._upstream.record(parse_id(arguments.id) or arguments.id.strip())

        def reply(view: View) -> Json:
            if not (shown := self._filtered(record, view)):
                raise replies.not_available()
            return {**shown, **replies.fixes_of(view, shown["id"]), "warning": replies.WARNING}

        return await self._reader.run(arguments.ref, reply)

    async def search_vulnerabilities(self, arguments: SearchArguments, context: CallContext) -> Reply:
        await self._check(arguments.project, arguments.ref)
        query, most, limit = arguments.query, arguments.limit, context.reply_limit
        if not self._upstream:
            return await self._reader.run(
                arguments.ref, lambda view: replies.search(self._reader, view, query, most, limit)
            )
        records = await self._upstream.search(query)

        def reply(view: View) -> Json:
            shown = filter(None, (self._filtered(record, view) for record in records))
            rows = [*map(search_row, shown)][:most]
            return replies.search_reply(query, rows, limit, **({} if rows else {"note": _NO_HITS_NOTE}))

        return await self._reader.run(arguments.ref, reply)

    async def _context(
        self, arguments: ContextArguments, context: CallContext, first_call: str | None
    ) -> Reply:
        await self._check(arguments.repo, arguments.ref)
        if self._upstream and first_call:
            await self._upstream.prepare(first_call, self._repo, arguments.wait)
        listed = await self._upstream.context(self._repo) if self._upstream else None

        def reply(view: View) -> Json:
            fixes = _fixes(view, listed)
            return replies.security_context(self._repo, view, fixes, arguments.offset, context.reply_limit)

        return await self._reader.run(arguments.ref, reply)

    async def _check(self, project: str | None, ref: str | None) -> None:
        """Refuse another project, which no filter covers, and a bad ref, before anything is sent upstream."""
        name = re.sub(r"^https://github\.com/|(\.git)?/?$", "", (project or self._repo).strip().lower())
        if name not in map(str.lower, (self._repo, self._repo.partition("/")[2], self._reader.product)):
            raise ToolError(f"This server has only the history of {self._repo}. Give that name, or none.")
        if self._upstream:
            await self._reader.run(ref, lambda view: None)

    def _filtered(self, record: Json | None, view: View) -> Json | None:
        return record and filtered_record(record, view, self._reader.rule(None).product)


def _fixes(view: View, listed: Context | None) -> list[Fix]:
    return fixes_with(listed, view) if listed else [*view.fixes.values()]
