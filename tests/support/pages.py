"""Reads pages of the docs, and runs the examples in them."""

import asyncio
import re
from subprocess import DEVNULL, PIPE, STDOUT

from .outside import PROJECT

BLOCK = re.compile(
    r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```(?:\n\n```text\n(.*?)^```)?', re.MULTILINE | re.DOTALL
)


def page(name):
    return (PROJECT / "docs" / name).read_text()


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


async def expect(command, shown, *, fails=False):
    process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    printed = (await process.communicate())[0].decode()
    pattern = ".*?".join(map(re.escape, re.split(r"\s*\.\.\.\s*", shown.strip())))

    assert re.fullmatch(pattern, printed.strip(), re.DOTALL), (
        f"{command[-1]}\nprinted:\n{printed}\nnot:\n{shown}"
    )
    assert bool(process.returncode) == fails, command[-1]


async def run_console(block, monkeypatch):
    """Run each `$` line of a console block, and compare its output. An `export` lasts for the test."""
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, _, output = step.partition("\n")
        if exported := re.fullmatch(r"export (\w+)=([\w./-]+)", command):
            monkeypatch.setenv(*exported.groups())
        else:
            await expect(["bash", "-c", command], output, fails=command.endswith("# fails"))
