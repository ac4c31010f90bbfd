"""An analyst's questions on real OpenSearch, against answers that plain Python finds in the same alerts."""

import json
from collections import Counter
from ipaddress import ip_address, ip_network

import pytest

from support.agent import agent_for
from support.soc import every_page

pytestmark = pytest.mark.xdist_group("opensearch")

REAL = {"since": "2022-01-15", "until": "2022-01-15"}
ODD_INDEX = "wazuh-alerts-4.x-2019.01.01"
ODD = {"since": "2019-01-01", "until": "2019-01-01"}


@pytest.fixture
async def wazuh(indexer):
    async with agent_for("wazuh") as agent:
        yield agent


@pytest.fixture
def real(alerts):
    return {key: one for key, one in alerts.items() if key.startswith("real")}


@pytest.fixture
def add_odd(indexer):
    """Add alerts for one test, each under its number."""

    def add(*documents):
        indexer.add(
            ODD_INDEX, {str(n): {"@timestamp": "2019-01-01", **one} for n, one in enumerate(documents)}
        )

    yield add
    indexer.admin.delete(f"/{ODD_INDEX}")


def data(alert, *fields):
    return [alert["data"][field] for field in fields if field in alert.get("data", {})]


def within(network):
    def matches(alert):
        found = data(alert, "srcip", "dstip", "src_ip", "dest_ip")
        return any(ip_address(one.partition(":")[0]) in ip_network(network, strict=False) for one in found)

    return matches


QUESTIONS = [
    ({"exclude": {"rule.groups": "dovecot"}}, lambda one: "dovecot" not in one["rule"]["groups"]),
    (
        {"exclude": {"rule.groups": ["dovecot", "ids"], "rule.id": 5501}},
        lambda one: not {"dovecot", "ids"} & {*one["rule"]["groups"]} and one["rule"]["id"] != "5501",
    ),
    (
        {"where": {"rule.id": [5501, "5502"], "data.dstuser": "root"}},
        lambda one: one["rule"]["id"] in ("5501", "5502") and data(one, "dstuser") == ["root"],
    ),
    ({"where": '{"rule.level": [4, 10.0]}', "exclude": {}}, lambda one: one["rule"]["level"] in (4, 10)),
    ({"where": {"full_log": None}}, lambda one: "full_log" not in one),
    ({"where": {"full_log": "session closed"}}, lambda one: "session closed" in one.get("full_log", "")),
    ({"user": "phopkins"}, lambda one: "phopkins" in data(one, "srcuser", "dstuser")),
    ({"user": "root"}, lambda one: "root" in data(one, "srcuser", "dstuser")),
    *(({"address": one}, within(one)) for one in ("10.35.32.0/22", "91.189.88.144/28", "192.168.1.1/16")),
    ({"where": {"address": ["10.35.32.0/22", "192.0.2.0/24"]}}, within("10.35.32.0/22")),
    ({"where": {"agent.ip": "10.35.35.0/24"}}, lambda one: one["agent"]["ip"].startswith("10.35.35.")),
    ({"exclude": {"agent.ip": "10.35.35.0/24"}}, lambda one: not one["agent"]["ip"].startswith("10.35.35.")),
    ({"text": "security.ubuntu.com"}, lambda one: "security.ubuntu.com" in json.dumps(one)),
    ({"text": "/ubuntu/dists/"}, lambda one: "/ubuntu/dists/" in json.dumps(one)),
    ({"mitre_id": "ATT&CK-T1078"}, lambda one: "T1078" in one["rule"].get("mitre", {}).get("id", [])),
]


@pytest.mark.parametrize(("filters", "matches"), QUESTIONS, ids=[str(filters) for filters, _ in QUESTIONS])
async def test_searching_counting_and_the_timeline_agree_with_the_sample(wazuh, real, filters, matches):
    expected = {key: one for key, one in real.items() if matches(one)}

    found, pages = await every_page(wazuh, "query_alerts", **REAL | filters, limit=50)
    counts = (await wazuh.ok("count_alerts", **REAL | filters, by="rule.id"))["data"]["counts"]
    timeline = (await wazuh.ok("alert_timeline", **REAL | filters))["data"]["counts"]

    assert 0 < len(expected) < len(real)
    assert sorted(row["_id"] for row in found) == sorted(expected)
    assert "partial" not in pages[0]
    assert {one["value"]: one["count"] for one in counts} == Counter(
        one["rule"]["id"] for one in expected.values()
    )
    assert sum(one["count"] for one in timeline) == len(expected)


async def test_oldest_first_is_the_reverse_on_every_page(wazuh, real):
    newest, _ = await every_page(wazuh, "query_alerts", **REAL, limit=30)
    oldest, _ = await every_page(wazuh, "query_alerts", **REAL, limit=30, order="oldest")

    assert [row["_id"] for row in oldest] == [row["_id"] for row in reversed(newest)]
    assert oldest[0]["time"] == min(one["@timestamp"] for one in real.values())


async def test_a_sudo_row_says_who_ran_what_and_fields_chooses_the_columns(wazuh, real):
    (row,) = (await wazuh.ok("query_alerts", rule_id=5402))["data"]
    fields = ["actor", "data.tty", "rule.mitre.id", "log", "data.src_ip"]
    (chosen,) = (await wazuh.ok("query_alerts", rule_id=5402, fields=fields))["data"]

    assert (row["user"], row["actor"], row["command"]) == (
        "root",
        "phopkins",
        "/usr/bin/tail /var/log/syslog",
    )
    assert "log" not in row
    assert chosen == {
        "_id": row["_id"],
        "actor": "phopkins",
        "data.tty": "pts/0",
        "rule.mitre.id": row["mitre"],
        "log": real[row["_id"]]["full_log"],
    }


async def test_rows_that_would_look_the_same_show_where_their_logs_differ(wazuh, real, add_odd):
    logins = (await wazuh.ok("query_alerts", **REAL, group="dovecot", limit=50))["data"]
    add_odd(*({"full_log": f"{'same ' * 100}{word}{' same' * 100}"} for word in ("one", "two")))
    late = (await wazuh.ok("query_alerts", **ODD, order="oldest"))["data"]

    assert len(logins) == 45
    for row in logins:
        assert real[row["_id"]]["full_log"].partition("user=")[2].partition(",")[0] in row["log"]
        assert len(row["log"]) <= 122
    assert [set(row["log"].split()) & {"one", "two"} for row in late] == [{"one"}, {"two"}]


@pytest.mark.parametrize("tool", ["query_alerts", "count_alerts", "alert_timeline", "query_logs"])
async def test_a_filter_on_a_field_that_no_record_has_says_so(wazuh, tool):
    misspelt = await wazuh.fails(tool, exclude={"rule.id.keyword": "1"})
    unused = await wazuh.ok(tool, where={"rule.level": 99, "data.aws.srcaddr": "10.0.0.0/8"})

    assert "exclude: no record has the field rule.id.keyword. Did you mean rule.id?" in misspelt["error"]
    assert unused["warning"] == "No record has these fields: data.aws.srcaddr."


@pytest.mark.parametrize(
    ("tool", "arguments", "hint"),
    [
        ("count_alerts", {"by": "usr"}, "Did you mean user?"),
        ("count_alerts", {"by": "agent,srcip"}, "Did you mean data.srcip"),
        ("count_alerts", {"by": "rule"}, "rule is a group of fields. Give one of them, such as rule.id"),
        ("count_alerts", {"by": "a,b,c,d"}, "give 1 to 3 fields"),
        ("query_alerts", {"fields": ["time", "descripton"]}, "Did you mean description?"),
        ("query_alerts", {"fields": ["rule.*"]}, "no record has the field rule.*"),
        ("query_logs", {"fields": ["data.dns.rname"]}, "Did you mean data.dns.rrname?"),
        ("query_alerts", {"where": {"rule.grups": None}}, "Did you mean rule.groups?"),
        ("query_alerts", {"where": {"rule": 5501}}, "rule is a group of fields"),
        ("query_alerts", {"where": {"data.srcip": "10.0.0.0/33"}}, "one network"),
    ],
)
async def test_a_field_that_cannot_work_is_an_error_that_suggests_one(wazuh, tool, arguments, hint):
    assert hint in (await wazuh.fails(tool, **arguments))["error"]


@pytest.mark.parametrize(
    "name", ["agent", "user", "address", "rule_id", "group", "mitre_id", "src_ip", "level"]
)
async def test_a_count_by_a_filters_name_agrees_with_that_filter(wazuh, name):
    counts = (await wazuh.ok("count_alerts", **REAL, by=name, top=5))["data"]["counts"]

    assert counts
    for one in counts:
        filters = [{"where": {name: one["value"]}}] + [{name: one["value"]}] * (
            name not in ("src_ip", "level")
        )
        for given in filters:
            assert (await wazuh.ok("query_alerts", **REAL, **given, limit=1))["total"] == one["count"], given


@pytest.mark.parametrize("by", ["user, rule.level", ["user", "level"], '["user","level"]'])
async def test_alerts_are_counted_by_two_fields(wazuh, real, by):
    users = {key: set(data(one, "srcuser", "dstuser")) for key, one in real.items()}
    expected = Counter((user, real[key]["rule"]["level"]) for key in real for user in users[key])

    counted = (await wazuh.ok("count_alerts", **REAL, by=by))["data"]

    assert {tuple(one["value"]): one["count"] for one in counted["counts"]} == expected != {}
    assert counted["without_field"] == sum(not names for names in users.values())


async def test_a_counted_value_keeps_its_text_and_an_address_loses_its_port(wazuh, add_odd):
    name = 'LAB\\"a",\n]'
    addresses = ["10.1.2.3:22", "10.1.2.3", "[2001:db8::1]:443", "2001:db8::1"]
    add_odd(*({"data": {"srcip": one, "dstuser": name}} for one in addresses))

    counts = (await wazuh.ok("count_alerts", **ODD, by="src_ip,user"))["data"]["counts"]

    assert counts == [{"value": [one, name], "count": 2} for one in ("10.1.2.3", "2001:db8::1")]


async def test_where_is_never_ignored_beside_a_raw_query(wazuh):
    reply = await wazuh.fails("query_alerts", where={"rule.id": 1}, body={"query": {"match_all": {}}})

    assert "where would be ignored" in reply["error"]


async def test_text_finds_dns_and_tls_names(wazuh, add_odd):
    name = "Mail.Odd.example"
    records = [{"dns": {"query": [{"rrname": name}]}}, {"tls": {"sni": name}}, {"tls": {"sni": "other"}}]
    add_odd(*({"data": one} for one in records))

    assert (await wazuh.ok("query_alerts", **ODD, text="odd.example"))["total"] == 2


async def test_a_network_matches_every_spelling_of_its_addresses_and_no_other(wazuh, add_odd):
    plain = ["2001:db8::1", "2001:db8:0:1::", "2001:db8:8000::5", "2001:db80::1", "2001::db8:0:0:1", "::1"]
    plain += ["2001:0:0:db8:1:2:3:4", "::", "fe80::1:0:0:2", "febf::1", "fec0::1", "10.1.2.3", "10.1.20.3"]
    spellings = [(one, one) for one in plain] + [(ip_address(one).exploded.upper(), one) for one in plain]
    spellings += [("[2001:db8::1]:443", "2001:db8::1"), ("fe80::9%eth0", "fe80::9")]
    spellings += [("::ffff:10.1.2.3", "10.1.2.3"), ("10.1.2.3:22", "10.1.2.3")]
    add_odd(*({"data": {"srcip": spelt}} for spelt, _ in spellings))
    networks = [
        "2001:db8::/32",
        "2001:db8::/33",
        "2001:db8::/64",
        "2001::/32",
        "2001:0:0:db8::/64",
        "2000::/3",
    ]
    networks += ["fe80::/10", "::1", "2001:db8::1", "::/127", "10.1.2.0/24", "10.1.16.0/20", "0.0.0.0/0"]

    for network in networks:
        found = (await wazuh.ok("query_alerts", **ODD, address=network, limit=50))["data"]
        expected = [spelt for spelt, address in spellings if ip_address(address) in ip_network(network)]
        assert sorted(row["src_ip"] for row in found) == sorted(expected) != [], network


async def test_what_a_row_or_a_record_shows_finds_that_alert_again(wazuh):
    names = {
        "agent_id": "agent",
        "rule_id": "rule_id",
        "src_ip": "address",
        "dest_ip": "address",
        "user": "user",
    }
    for rule_id in 5715, 20152, 86601:
        (row,) = (await wazuh.ok("query_alerts", rule_id=rule_id, limit=1))["data"]
        for column in names.keys() & row.keys():
            again = await wazuh.ok("query_alerts", where={"_id": row["_id"]}, **{names[column]: row[column]})
            assert again["total"] == 1, column
        own_id = (await wazuh.ok("get_alert", id=row["_id"]))["data"]["id"]
        assert (await wazuh.ok("get_alert", id=own_id))["data"]["id"] == own_id
