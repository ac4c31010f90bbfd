"""A shard that no node holds, as after a restart, which real OpenSearch does not count as failed."""

import pytest

from support.agent import agent_for

pytestmark = pytest.mark.xdist_group("opensearch")


@pytest.mark.parametrize("server", ["wazuh", "network"])
async def test_every_search_is_partial(red_indices, server):
    async with agent_for(server) as agent:
        tools = [
            name for name, one in (await agent.tools()).items() if "where" in one.input_schema["properties"]
        ]
        assert len(tools) > 3
        for tool in tools:
            # A field that no record seems to have may be in the missing shard.
            reply = await agent.ok(tool, where={"data.rare": "a"})
            assert "shards answered, so results are missing" in reply["warning"], tool


async def test_the_indexers_tools_are_partial_and_no_record_is_said_not_to_exist(red_indices):
    async with agent_for("indexer") as raw, agent_for("wazuh") as wazuh:
        for tool in "query", "list_fields", "list_indices":
            assert "shards" in (await raw.ok(tool))["warning"], tool
        error = (await wazuh.fails("get_alert", id="elsewhere"))["error"]

    assert "results are missing" in error
    assert "No record" not in error
