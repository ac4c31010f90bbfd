"""A closed index, which real OpenSearch leaves out of a search by pattern without a word."""

from datetime import UTC, datetime

import pytest

from aptl_mcp_common.features.soc.faults import closed_during
from support.agent import agent_for
from support.command import aptl_json
from support.debriefing import Lab

pytestmark = pytest.mark.xdist_group("opensearch")


@pytest.fixture
def close(indexer):
    """Give a function that adds a closed index."""
    names = []

    def add(name):
        names.append(name)
        indexer.admin.put(f"/{name}", json={"settings": {"number_of_shards": 1}}).raise_for_status()
        indexer.admin.post(f"/{name}/_close").raise_for_status()

    yield add
    indexer.admin.delete(f"/{','.join(names)}")


async def test_every_search_is_partial_and_has_the_records_of_the_open_indices(close):
    close("wazuh-alerts-4.x-old")
    close("wazuh-archives-4.x-old")
    async with agent_for("wazuh") as wazuh, agent_for("network") as network, agent_for("indexer") as raw:
        replies = [await raw.ok("query"), await raw.ok("list_fields")]
        for agent in wazuh, network:
            tools = (await agent.tools()).items()
            replies += [
                await agent.ok(name) for name, one in tools if "where" in one.input_schema["properties"]
            ]
        flood = await wazuh.ok("query_alerts", group="flood", limit=1)
        error = (await wazuh.fails("get_alert", id="elsewhere"))["error"]

    assert len(replies) > 10
    assert all("-4.x-old is closed" in reply["warning"] for reply in replies)
    assert flood["total"] == 10_300
    assert "-4.x-old is closed" in error


@pytest.mark.parametrize(("suffix", "verdict"), [("2020.12.31", "missed"), ("restored", "unknown")])
def test_the_debrief_reads_the_open_indices_and_minds_one_that_may_cover_the_exercise(close, suffix, verdict):
    close(f"wazuh-alerts-4.x-{suffix}")
    lab = Lab()
    lab.exercise |= {"start": "2021-06-01T00:10Z", "end": "2021-06-01T00:12Z"}
    lab.run(0, "curl http://web1/a")
    lab.calls[0]["time"] = "2021-06-01T00:11Z"
    lab.save()

    report = aptl_json("debrief", "exercise.json", "--record", "record", "--siem", "wazuh")

    assert report["sources"][0]["events"] > 0
    assert report["actions"][0]["verdict"] == verdict
    assert ("is closed" in str(report["warnings"])) == (verdict == "unknown")


def test_an_index_named_after_a_day_covers_the_time_until_the_next_of_its_series():
    names = ["a-2021.05.24", "a-2021.05.31", "a-2021.06.03", "a-2021.06.04", "b-2021.05.01"]
    resolved = {"indices": [{"name": name, "attributes": ["closed"]} for name in names]}
    since, until = (datetime(2021, 6, day, 12, tzinfo=UTC).timestamp() for day in (2, 3))

    assert list(closed_during(resolved, since, until)) == ["a-2021.05.31", "a-2021.06.03", "b-2021.05.01"]
