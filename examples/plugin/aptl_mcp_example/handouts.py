"""A kind of block, which gives agents the Markdown files of one folder."""

import asyncio
from pathlib import Path

from aptl_mcp_common import (
    Block,
    BlockKind,
    CallContext,
    Check,
    Config,
    Deferred,
    LocalPath,
    Report,
    StepFailedError,
    Tool,
    ToolError,
    Toolset,
)


class Handouts(Block):
    """A folder of handouts that agents may read."""

    folder: Deferred[LocalPath]
    """Each `.md` file in it is a handout."""

    def files(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted(self.folder.glob("*.md"))}

    def read(self, name: str) -> str:
        if name not in (files := self.files()):
            raise ToolError("There is no such handout.", handouts=list(files))
        return files[name].read_text(encoding="utf-8-sig", errors="replace")


def toolset(block: Handouts, config: Config) -> Toolset:
    async def read(arguments: dict[str, str], context: CallContext) -> dict[str, str]:
        return {"text": await asyncio.to_thread(block.read, arguments["name"])}

    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    return Toolset([Tool("read_handout", "Read a handout.", read, arguments=schema, read_only=True)])


def checks(block: Handouts, config: Config) -> list[Check]:
    async def count(report: Report) -> None:
        if not (files := block.files()):
            raise StepFailedError("folder", f"{block.folder} has no .md file.", "handouts.folder")
        report.note("folder", f"has {', '.join(files)}")

    return [Check("handouts", count)]


HANDOUTS = BlockKind(Handouts, toolset, checks)
