"""The wazuh and indexer servers on real OpenSearch, against answers that plain Python computes."""

import json
import re
from collections import Counter
from datetime import datetime

import pytest

from support.agent import agent_for
from support.soc import every_page

pytestmark = pytest.mark.xdist_group("opensearch")

REAL = {"since": "2022-01-15", "until": "2022-01-15"}
ADDRESS_FIELDS = "srcip", "dstip", "src_ip", "dest_ip"


@pytest.fixture
async def wazuh(indexer):
    async with agent_for("wazuh") as agent:
        yield agent


@pytest.fixture
async def raw(indexer):
    async with agent_for("indexer") as agent:
        yield agent


@pytest.fixture
def real(alerts):
    return {key: one for key, one in alerts.items() if key.startswith("real")}


def newest_first(documents):
    return sorted(documents, key=lambda key: (datetime.fromisoformat(documents[key]["@timestamp"]), key))[
        ::-1
    ]


def mitre(alert):
    return alert["rule"].get("mitre", {}).get("id", [])


def addresses(alert):
    """Some decoders leave the port on an address."""
    return [alert.get("data", {}).get(field, "").partition(":")[0] for field in ADDRESS_FIELDS]


FILTERS = [
    ({"min_level": 6}, lambda one: one["rule"]["level"] >= 6),
    ({"agent": 18}, lambda one: one["agent"]["id"] == "18"),
    ({"agent": "10.35.32.1"}, lambda one: one["agent"]["ip"] == "10.35.32.1"),
    ({"agent": "wazuh-client", "rule_id": 5501}, lambda one: one["rule"]["id"] == "5501"),
    ({"group": "syslog", "min_level": 0, "text": ""}, lambda one: "syslog" in one["rule"]["groups"]),
    ({"address": "91.189.88.152"}, lambda one: "91.189.88.152" in addresses(one)),
    ({"mitre_id": "t1548"}, lambda one: "T1548.003" in mitre(one)),
    ({"mitre_id": "T1021"}, lambda one: "T1021" in mitre(one)),
    (
        {"text": "opened ROOT"},
        lambda one: {"opened", "root"} <= set(re.findall(r"\w+", one.get("full_log", "").lower())),
    ),
    ({"text": "suricata: alert"}, lambda one: one["rule"]["id"] == "86601"),
    (
        {"since": "2022-01-15T08:00+01:00", "until": "2022-01-15T02:10:00-0500"},
        lambda one: "07:00" <= one["@timestamp"][11:] < "07:10",
    ),
]


@pytest.mark.parametrize(("filters", "matches"), FILTERS, ids=[str(filters) for filters, _ in FILTERS])
async def test_each_filter_finds_exactly_its_alerts_newest_first(wazuh, real, filters, matches):
    expected = newest_first({key: one for key, one in real.items() if matches(one)})

    found, pages = await every_page(wazuh, "query_alerts", **REAL | filters)
    counted = await wazuh.ok("count_alerts", **REAL | filters)

    assert 0 < len(expected) < len(real)
    assert [one["_id"] for one in found] == expected
    assert pages[0]["total"] == counted["data"]["total"] == len(expected)


@pytest.mark.parametrize("agent", [7, "7", "007", "web-01"])
async def test_an_age_counts_back_from_now_and_an_agent_has_many_spellings(wazuh, agent):
    assert [one["_id"] for one in (await wazuh.ok("query_alerts", since="90m", agent=agent))["data"]] == [
        "web-lab"
    ]


@pytest.mark.parametrize("text", ["*", "?", '"}}]},"size":1', "\\", "{limit}"])
async def test_search_text_is_never_read_as_query_syntax(wazuh, text):
    assert (await wazuh.ok("query_alerts", text=text))["total"] == 0


async def test_a_prefix_of_an_address_does_not_match_it(wazuh):
    assert (await wazuh.ok("query_alerts", address="91.189.88.15"))["total"] == 0


async def test_a_name_is_found_inside_a_longer_one(wazuh):
    assert [one["_id"] for one in (await wazuh.ok("query_alerts", text="odd.example"))["data"]] == ["lookup"]


@pytest.mark.parametrize("address", ["198.51.100.1", "198.51.100.2"])
async def test_sysmons_addresses_are_searched_and_shown(wazuh, address):
    (row,) = (await wazuh.ok("query_alerts", address=address))["data"]

    assert (row["src_ip"], row["dest_ip"]) == ("198.51.100.1", "198.51.100.2")


async def test_paging_passes_ten_thousand_hits_and_loses_none_to_the_reply_limit(wazuh, alerts):
    found, pages = await every_page(wazuh, "query_alerts", limit=200)

    assert [one["_id"] for one in found] == newest_first(alerts)
    assert {page["total"] for page in pages} == {len(alerts)}
    assert any("truncated" in page for page in pages)


@pytest.mark.parametrize("half", ["newer", "older"])
async def test_fifty_alerts_take_a_fifth_of_the_vendors_reply_and_keep_what_triage_needs(wazuh, real, half):
    cursor = (await wazuh.ok("query_alerts", **REAL, limit=50))["next_cursor"] if half == "older" else None
    ours = await wazuh.client.call_tool("wazuh_query_alerts", {**REAL, "limit": 50, "cursor": cursor})
    theirs = (await wazuh.ok("query_alerts", **REAL, body={"size": 1}))["data"]
    rows = json.loads(ours.content[0].text)["data"]
    hit = {key: value for key, value in theirs["hits"]["hits"][0].items() if key != "sort"}
    theirs["hits"]["hits"] = [hit | {"_id": row["_id"], "_source": real[row["_id"]]} for row in rows]

    assert len(rows) == 50
    assert len(ours.content[0].text) <= len(json.dumps(theirs, indent=2)) / 5
    for row in rows:
        alert = real[row["_id"]]
        agent, rule = alert["agent"], alert["rule"]
        assert (row["time"], row["agent"], row["agent_id"]) == (
            alert["@timestamp"],
            agent["name"],
            agent["id"],
        )
        assert (row["rule_id"], row["level"], row["description"]) == (
            rule["id"],
            rule["level"],
            rule["description"],
        )
        assert {row.get("src_ip"), row.get("dest_ip"), None} == {
            *map(alert.get("data", {}).get, ADDRESS_FIELDS),
            None,
        }


async def test_one_record_comes_whole_from_the_alerts_or_the_archives(wazuh, alerts, archives):
    for key, source in next(iter(alerts.items())), next(iter(archives.items())):
        found = (await wazuh.ok("get_alert", id=key))["data"]
        assert found == {"_id": key, "_index": found["_index"], **source}
    assert "No record" in (await wazuh.fails("get_alert", id=404))["error"]


async def test_counts_by_field_and_over_time(wazuh, real):
    by_rule = Counter(one["rule"]["id"] for one in real.values())
    by_minute = Counter(one["@timestamp"][:16] for one in real.values())

    top = (await wazuh.ok("count_alerts", **REAL, by="rule.id", top=3))["data"]
    timeline = (await wazuh.ok("alert_timeline", **REAL, interval="1m"))["data"]["counts"]
    elsewhere = (await wazuh.ok("count_alerts", **REAL, by="data.win.eventdata.sourceIp"))["data"]

    assert [(one["value"], one["count"]) for one in top["counts"]] == by_rule.most_common(3)
    assert top["other_values"] == 100 - sum(count for _, count in by_rule.most_common(3))
    assert [(one["time"][:16], one["count"]) for one in timeline] == sorted(by_minute.items())
    assert max(one["max_level"] for one in timeline) == 10
    assert (elsewhere["counts"], elsewhere["without_field"]) == ([], 100)
    assert (await wazuh.ok("count_alerts", group="flood"))["data"]["total"] == 10_300


async def test_the_archives_are_searched_apart_from_the_alerts(wazuh, archives):
    found, _ = await every_page(wazuh, "query_logs", limit=100)

    assert [one["_id"] for one in found] == newest_first(archives)
    assert all(one["log"] == archives[one["_id"]]["data"] for one in found)


async def test_a_raw_body_gets_the_raw_response(wazuh, real):
    query = {"term": {"rule.level": 10}}

    (hit,) = (await wazuh.ok("query_alerts", body={"query": query}))["data"]["hits"]["hits"]

    assert hit["_source"] == real[hit["_id"]]
    assert (
        "agent would be ignored"
        in (await wazuh.fails("query_alerts", agent=1, body={"query": query}))["error"]
    )


async def test_failed_shards_make_a_result_partial(wazuh, indexer):
    odd = "/wazuh-alerts-4.x-odd"
    indexer.admin.put(odd, json={"mappings": {"properties": {"odd": {"type": "text"}}}}).raise_for_status()
    try:
        reply = await wazuh.ok("count_alerts", by="odd")
    finally:
        indexer.admin.delete(odd)

    assert reply["partial"] is True
    assert "Some shards failed" in reply["warning"]
    assert "Text fields are not optimised" in reply["warning"]


@pytest.mark.parametrize(
    ("index", "body", "status", "reason"),
    [
        ("wazuh-*", {"from": 10_000}, 400, "Result window is too large"),
        ("wazuh-*", {"sort": ["nothing"]}, 400, "No mapping found for [nothing]"),
        ("missing", {}, 404, "no such index [missing]"),
    ],
)
async def test_a_refusal_has_opensearchs_own_reason(raw, index, body, status, reason):
    reply = await raw.fails("query", params={"index": index}, body=body)

    assert reply["status"] == status
    assert reason in reply["error"]


async def test_searching_no_index_warns_and_filtering_on_an_unknown_field_matches_nothing(raw):
    nowhere = await raw.ok("query", params={"index": "missing-*"})
    nothing = await raw.ok("query", body={"query": {"term": {"nothing": 1}}})

    assert "No such index" in nowhere["warning"]
    assert "No such index" in (await raw.ok("list_fields", index="missing-*"))["warning"]
    assert (nothing["data"]["hits"]["hits"], nothing.get("partial")) == ([], None)


async def test_indices_and_field_types(raw, alerts):
    indices = (await raw.ok("list_indices", index="wazuh-alerts-*"))["data"]
    fields, _ = await every_page(raw, "list_fields")
    types = {one["field"]: one["type"] for one in fields}

    assert sum(one["documents"] for one in indices) == len(alerts)
    assert [types[name] for name in ("rule.level", "rule.id", "full_log")] == ["long", "keyword", "text"]


async def test_a_wrong_password_is_a_401(indexer, monkeypatch):
    monkeypatch.setenv("INDEXER_PASSWORD", "not-the-password")
    async with agent_for("wazuh") as agent:
        assert (await agent.fails("query_alerts"))["status"] == 401
