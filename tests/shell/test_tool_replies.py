"""What the shell tools tell an agent: replies that fit their limit, and arguments that name their unit."""

import re

import pytest

from aptl_mcp_common.payloads.replies import json_size
from support.agent import agent_for, config_with

LIMIT = 1000
LINES = [f'"é" {number}' for number in range(1, 301)]
PRINT_LINES = """seq 300 | sed 's/^/"é" /'"""


@pytest.fixture
def kind():
    return "bash"


@pytest.fixture
async def agent(server, tmp_path):
    container = server.container(transfer_folder=str(tmp_path))
    config = config_with(server={"max_reply_chars": LIMIT}, containers={"box": container})
    async with agent_for(config) as agent:
        yield agent


async def fitted(agent, tool, **arguments):
    """Call a tool, and check that it fitted the reply itself, so that the dispatcher cut nothing."""
    reply = await agent.ok(tool, **arguments)
    assert "truncated" not in reply
    assert json_size(reply) <= LIMIT
    return reply


async def all_pages(agent, **arguments):
    pages, offset = [], 0
    while offset is not None:
        pages.append(await fitted(agent, "read_output", offset=offset, **arguments))
        offset = pages[-1]["next_offset"]
    assert len(pages) > 1
    return pages


async def test_pages_and_matches_of_long_output_fit_and_miss_nothing(agent):
    ran = await fitted(agent, "run_command", command=f"{PRINT_LINES}; {PRINT_LINES} >&2")
    assert set(ran["omitted"]) == {"stdout", "stderr"}

    pages = await all_pages(agent, output_id=ran["output_id"])
    assert "".join(page["output"] for page in pages).splitlines() == LINES
    assert all(json_size(page) > LIMIT - 30 for page in pages[:-1])

    pages = await all_pages(agent, output_id=ran["output_id"], stream="stderr", search="é")
    assert [match["line"] for page in pages for match in page["matches"]] == LINES


async def test_a_session_lists_the_newest_finished_commands_that_fit_and_counts_the_rest(agent):
    await agent.ok("background_session", session_id="s")
    for code in range(8):
        await fitted(agent, "session_command", session_id="s", command=f"seq 300; (exit {code})")

    reply = await fitted(agent, "get_session_output", session_id="s", wait=True)

    assert 0 < reply["earlier_finished"] < 7
    assert [job["exit_code"] for job in reply["finished"]] == list(range(reply["earlier_finished"], 8))
    assert reply["output"].endswith("299\n300\n")


async def test_every_numeric_argument_names_its_unit(agent):
    descriptions = {
        (name, argument): schema.get("description", "")
        for name, tool in (await agent.tools()).items()
        for argument, schema in tool.input_schema["properties"].items()
        if schema.get("type") == "integer"
    }
    assert ("upload_file", "timeout") in descriptions
    assert [
        key for key, text in descriptions.items() if not re.search("(?i)millisec|byte|lines|entries", text)
    ] == []
