"""The network server on real OpenSearch."""

from collections import Counter

import pytest

from support.agent import agent_for
from support.soc import every_page

pytestmark = pytest.mark.xdist_group("opensearch")


@pytest.fixture
async def network(indexer):
    async with agent_for("network") as agent:
        yield agent


def of_kind(documents, kind):
    return {
        key: one["data"] for key, one in documents.items() if one.get("data", {}).get("event_type") == kind
    }


def ends(record, field):
    return record.get(f"src_{field}"), record.get(f"dest_{field}")


CASES = [
    ("alert", {}, lambda one: True),
    ("alert", {"max_severity": 2}, lambda one: one["alert"]["severity"] == "1"),
    (
        "alert",
        {"signature": "apt user", "signature_id": 2013504, "port": 80},
        lambda one: "80" in ends(one, "port"),
    ),
    ("alert", {"dest_ip": "91.189.88.152"}, lambda one: one.get("dest_ip") == "91.189.88.152"),
    ("alert", {"signature_id": "1:2013504:6"}, lambda one: one["alert"].get("signature_id") == "2013504"),
    ("alert", {"text": "SECURITY.ubuntu"}, lambda one: "security.ubuntu.com" in str(one)),
    ("alert", {"dest_ip": "91.189.88.152:80"}, lambda one: one.get("dest_ip") == "91.189.88.152"),
    (
        "alert",
        {"src_ip": "10.0.0.0/8", "order": "oldest"},
        lambda one: one.get("src_ip", "").startswith("10."),
    ),
    ("dns", {"exclude": {"data.dns.type": "query"}}, lambda one: one["dns"].get("type") != "query"),
    ("flow", {"where": {"data.dest_port": [80, 443]}}, lambda one: one.get("dest_port") in ("80", "443")),
    ("flow", {"address": "192.168.10.0/24"}, lambda one: "192.168.10." in str(ends(one, "ip"))),
    ("dns", {}, lambda one: True),
    (
        "dns",
        {"name": "168.192.in-addr"},
        lambda one: "168.192.in-addr" in one["dns"].get("rrname", "").lower(),
    ),
    ("dns", {"name": "new.example", "record_type": "TXT"}, lambda one: "queries" in one["dns"]),
    ("dns", {"rcode": "NXDOMAIN"}, lambda one: one["dns"].get("rcode") == "NXDOMAIN"),
    ("dns", {"src_ip": "10.18.255.254"}, lambda one: one.get("src_ip") == "10.18.255.254"),
    ("flow", {}, lambda one: True),
    ("flow", {"protocol": "tcp"}, lambda one: one.get("proto") == "TCP"),
    ("flow", {"protocol": "DNS", "port": "53"}, lambda one: one.get("app_proto") == "dns"),
    ("flow", {"address": "192.168.10.122"}, lambda one: "192.168.10.122" in ends(one, "ip")),
]
TOOLS = {"alert": "query_ids_alerts", "dns": "query_dns_events", "flow": "query_network_flows"}


@pytest.mark.parametrize(
    ("kind", "filters", "matches"), CASES, ids=[f"{case[0]} {case[1]}" for case in CASES]
)
async def test_each_kind_of_record_is_found_where_it_is(network, alerts, archives, kind, filters, matches):
    records = of_kind(alerts if kind == "alert" else archives, kind)
    expected = sorted(key for key, one in records.items() if matches(one))

    found, _ = await every_page(network, TOOLS[kind], **filters)

    assert expected
    assert sorted(row["_id"] for row in found) == expected
    assert all(ends(row, "ip") == ends(records[row["_id"]], "ip") for row in found)


async def test_rows_have_the_name_and_the_volume(network):
    (dns,) = (await network.ok("query_dns_events", limit=1))["data"]
    (flow,) = (await network.ok("query_network_flows", limit=1))["data"]

    assert (dns["name"], dns["record_type"]) == ("New.example", "TXT")
    assert (flow["bytes_sent"], flow["bytes_received"]) == (5_000_000_000, 1)


@pytest.mark.parametrize("by", ["src_ip", "dest_port"])
async def test_top_talkers_add_up_bytes_that_are_stored_as_text(network, archives, by):
    volumes = Counter()
    for one in of_kind(archives, "flow").values():
        volumes[one.get(by)] += float(one["flow"]["bytes_toserver"]) + float(one["flow"]["bytes_toclient"])
    del volumes[None]

    reply = await network.ok("top_talkers", by=f"data.{by}", top=3)

    assert [(one["value"], one["bytes"]) for one in reply["data"]["top"]] == volumes.most_common(3)
    assert "partial" not in reply


async def test_top_talkers_take_two_of_the_filters_names(network, archives):
    flows = Counter(ends(one, "ip") for one in of_kind(archives, "flow").values() if "dest_ip" in one)

    top = (await network.ok("top_talkers", by="src_ip,dest_ip", top=200))["data"]["top"]

    assert {tuple(one["value"]): one["flows"] for one in top} == flows


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, ["web-lab", "web-stock", "web-ids"]),
        ({"src_ip": "192.0.2.1"}, ["web-lab", "web-ids"]),
        ({"url": "a*b"}, ["web-lab"]),
    ],
)
async def test_web_attacks_come_from_wazuhs_rules_and_from_suricata(network, filters, expected):
    assert [row["_id"] for row in (await network.ok("query_web_attacks", **filters))["data"]] == expected


@pytest.mark.parametrize("name", ["src_ip", "dest_ip", "dest_port", "app_proto"])
async def test_top_talkers_takes_a_fields_short_and_dotted_names_alike(indexer, name):
    async with agent_for("network") as agent:
        short, dotted = [(await agent.ok("top_talkers", by=by))["data"] for by in (name, f"data.{name}")]

    assert short["top"]
    assert short == dotted
