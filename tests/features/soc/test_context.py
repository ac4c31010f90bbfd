"""What the shipped servers cost in an agent's context, and what their arguments tell it."""

import re

import pytest
from mcp import Client

from aptl_mcp_common import create_mcp_server, load_config
from aptl_mcp_common.features.soc.versions import WAZUH_4
from aptl_mcp_common.payloads.replies import to_json
from support.agent import agent_for
from support.outside import documented_servers

BLUE_TEAM = ["blue", "wazuh", "indexer", "network", "knowledge"]
MAX_TOOL_CHARACTERS = 31_600
MAX_INSTRUCTION_CHARACTERS = 2048  # Claude Code cuts them here
UNIT = re.compile(r"millisecond|byte|to skip|items|\d[smhd]\b", re.IGNORECASE)


async def test_the_blue_teams_tools_fit_their_budget():
    async with Client(create_mcp_server(*BLUE_TEAM)) as client:
        tools = (await client.list_tools()).tools

    listed = [
        {"name": one.name, "description": one.description, "inputSchema": one.input_schema} for one in tools
    ]
    assert len(to_json(listed)) < MAX_TOOL_CHARACTERS


async def test_the_instructions_of_all_servers_fit_together():
    async with Client(create_mcp_server(*documented_servers())) as client:
        assert len(client.instructions) <= MAX_INSTRUCTION_CHARACTERS


@pytest.mark.parametrize("server", documented_servers())
async def test_an_amount_of_time_or_data_has_its_unit(server):
    async with agent_for(server) as agent:
        tools = await agent.tools()

    without_unit = [
        (tool, name)
        for tool, one in tools.items()
        for name, argument in one.input_schema["properties"].items()
        if re.search("timeout|offset|length|size|interval|since", name)
        and not UNIT.search(argument.get("description", ""))
    ]
    assert without_unit == []


@pytest.mark.parametrize("server", documented_servers())
async def test_every_number_is_described(server):
    async with agent_for(server) as agent:
        tools = await agent.tools()

    undescribed = [
        (tool, name)
        for tool, one in tools.items()
        for name, argument in one.input_schema["properties"].items()
        if argument.get("type") in ("integer", "number") and not argument.get("description")
    ]
    assert undescribed == []


@pytest.mark.parametrize("server", ["wazuh", "network"])
def test_every_column_of_a_row_is_a_name_that_filters_and_counts_know(server):
    shapes = [one.shape for one in load_config(server).queries.values() if one.shape.startswith("rows(")]

    assert shapes
    assert {column for shape in shapes for column in re.findall(r"(\w+): ", shape)} <= set(WAZUH_4.fields)
