"""The shipped servers, `doctor` and the debrief on real OpenSearch with Wazuh 5's data streams."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.agent import agent_for
from support.command import aptl_json
from support.outside import shared_file
from support.soc import every_page
from support.wazuh_5 import data_streams, from_eve, record

pytestmark = pytest.mark.xdist_group("opensearch")

CASE = "cases/sensors/wazuh-5"
LOGIN_RULE = "11111111-2222-4333-8444-555555555555"
MAY = {"since": "2025-05-01", "until": "2025-05-01"}


def finding(time, level, fields):
    return record(
        {
            "@timestamp": f"2025-05-01T{time}Z",
            "wazuh.agent.id": "007",
            "wazuh.agent.name": "db1",
            "wazuh.integration.category": "system-activity",
            "wazuh.rule.id": LOGIN_RULE,
            "wazuh.rule.title": "Failed login",
            "wazuh.rule.level": level,
            **fields,
        }
    )


FINDINGS = {
    "login": finding(
        "10:00:00",
        "medium",
        {
            "wazuh.agent.host.ip": "192.0.2.30",
            "wazuh.integration.name": "linux",
            "wazuh.rule.tags": ["attack.credential-access"],
            "wazuh.rule.mitre.technique.id": ["T1110"],
            "wazuh.rule.mitre.subtechnique.id": ["T1110.001"],
            "source.ip": "203.0.113.9",
            "user.name": "oracle",
            "event.original": "sshd[7]: Failed password for oracle from 203.0.113.9 port 4 ssh2",
        },
    ),
    "login-6": finding("10:20:00", "low", {"source.ip": "2001:db8::9", "destination.address": "db1.example"}),
    "sudo": finding(
        "11:00:00",
        "critical",
        {"user.name": "oracle", "user.effective.name": "root", "process.command_line": "/bin/cat /etc/motd"},
    ),
    "file": finding("11:30:00", "high", {"file.path": "/etc/motd", "wazuh.agent.name": "db2"}),
    "quiet": finding("12:00:00", "informational", {"wazuh.rule.id": "other", "wazuh.agent.id": "008"}),
}


def lines_of(name):
    return [json.loads(line) for line in shared_file(name).read_text().splitlines()]


def steps_of_doctor(*, fails=False):
    return {step["step"]: step for step in aptl_json("doctor", "network", code=int(fails))[0]["steps"]}


def debrief_of_the_case(server="wazuh"):
    for name in "exercise.json", "record.jsonl":
        shutil.copy(shared_file(f"{CASE}/{name}"), Path.cwd())
    return aptl_json("debrief", "exercise.json", "--record", ".", "--siem", server)


@pytest.fixture
def set_for_5(indexer, monkeypatch):
    monkeypatch.setenv("WAZUH_VERSION", "5")


class TestOnWazuh4:
    def test_doctor_names_the_version(self, indexer):
        step = steps_of_doctor()["version"]

        assert (step["status"], step["detail"][:8]) == ("ok", "Wazuh 4:")

    async def test_the_wrong_setting_never_passes_for_no_alerts(self, set_for_5):
        async with agent_for("wazuh") as wazuh, agent_for("indexer") as raw:
            for tool in "query_alerts", "count_alerts", "alert_timeline", "query_logs":
                assert "sets WAZUH_VERSION=4" in (await wazuh.fails(tool))["error"]
            assert "WAZUH_VERSION=4" in (await wazuh.fails("get_alert", id="lookup"))["error"]
            assert "WAZUH_VERSION=4" in (await raw.ok("query"))["warning"]

    def test_doctor_and_the_debrief_give_the_remedy(self, set_for_5):
        steps, report = steps_of_doctor(fails=True), debrief_of_the_case()

        assert (steps["login"]["status"], steps["version"]["variables"]) == ("ok", ["WAZUH_VERSION"])
        assert "is that of Wazuh 4" in steps["version"]["detail"]
        assert "sets WAZUH_VERSION=4" in " ".join(report["warnings"])
        assert (report["complete"], {one["verdict"] for one in report["actions"]}) == (False, {"unknown"})


@pytest.fixture(scope="class")
def streams(running_indexer, alerts):
    traffic = lines_of("data/soc/suricata/eve-sample.jsonl")
    eve = {f"eve-{n:03}": from_eve(one) for n, one in enumerate(traffic)}
    findings = {one["_id"]: one["_source"] for one in lines_of(f"{CASE}/alerts.json")} | FINDINGS
    for key, one in alerts.items():
        if key.startswith("real") and "alert" in one.get("data", ()):
            findings[key] = eve[f"event-{key}"] = from_eve(one["data"] | {"timestamp": one["@timestamp"]})
    findings["newest"] = finding("", "low", {"@timestamp": datetime.now(UTC).isoformat()})
    request = findings["finding-3"] | {"source": {"ip": "192.0.2.10"}, "event": {"kind": "event"}}
    events = {
        key: one | {"wazuh": {name: value for name, value in one["wazuh"].items() if name != "rule"}}
        for key, one in {**eve, "event-login": FINDINGS["login"], "event-request": request}.items()
    }
    with data_streams(running_indexer, findings, events):
        yield


@pytest.mark.usefixtures("streams", "set_for_5")
class TestOnWazuh5:
    """The indexer also has Wazuh 4's indices, with older alerts, as one does after a migration."""

    async def test_a_row_has_the_columns_that_it_has_on_4(self):
        async with agent_for("wazuh") as agent:
            login, _, sudo = (await agent.ok("query_alerts", **MAY, order="oldest", limit=3))["data"]
            whole = (await agent.ok("get_alert", id="sudo"))["data"]
            chosen = await agent.ok(
                "query_alerts", **MAY, group="linux", fields=["log", "group", "source.ip"]
            )
            (event,) = (await agent.ok("query_logs", text="failed oracle"))["data"]

        assert login == {
            "_id": "login",
            "time": "2025-05-01T10:00:00Z",
            "agent": "db1",
            "agent_id": "007",
            "agent_ip": "192.0.2.30",
            "rule_id": LOGIN_RULE,
            "level": "medium",
            "description": "Failed login",
            "mitre": ["T1110", "T1110.001"],
            "src_ip": "203.0.113.9",
            "user": "oracle",
            "actor": "oracle",
        }
        assert (sudo["user"], sudo["actor"], sudo["command"]) == ("root", "oracle", "/bin/cat /etc/motd")
        assert whole == {"_id": "sudo", "_index": whole["_index"], **FINDINGS["sudo"]}
        assert chosen["data"][0].keys() == {"_id", "log", "group", "source.ip"}
        assert (event["_id"], event["log"]) == ("event-login", FINDINGS["login"]["event"]["original"])

    async def test_each_filter_finds_its_alerts(self):
        everything = " ".join(FINDINGS)
        cases = [
            ({}, everything),
            ({"min_level": "high"}, "sudo file"),
            ({"min_level": "Informational"}, everything),
            ({"min_level": 7}, "login sudo file"),
            ({"min_level": "15"}, "sudo"),
            ({"agent": "db2"}, "file"),
            ({"agent": 8}, "quiet"),
            ({"agent": "192.0.2.30"}, "login"),
            ({"rule_id": "other"}, "quiet"),
            ({"group": "attack.credential-access"}, "login"),
            ({"address": "203.0.113.77/24"}, "login"),
            ({"address": "203.0.113.9:4"}, "login"),
            ({"address": "2001:0DB8:0::9"}, "login-6"),
            ({"address": "2001:db8::/32"}, "login-6"),
            ({"address": "db1.example"}, "login-6"),
            ({"address": "203.0.113.90"}, ""),
            ({"mitre_id": "t1110"}, "login"),
            ({"mitre_id": "T1110.001"}, "login"),
            ({"mitre_id": "T1110.002"}, ""),
            ({"text": "ssh2 FAILED password"}, "login"),
            ({"text": "ssh2 accepted"}, ""),
            ({"text": "motd"}, "sudo file"),
            ({"user": "root"}, "sudo"),
            ({"user": "oracle"}, "login sudo"),
            ({"where": {"level": ["low", "high"]}}, "login-6 file"),
            ({"where": {"src_ip": "203.0.113.0/24", "agent": "db1"}}, "login"),
            ({"where": {"source.ip": ["203.0.113.0/24", "2001:db8::9"]}}, "login login-6"),
            ({"where": {"log": "password for oracle"}}, "login"),
            ({"where": {"log": "oracle password"}}, ""),
            ({"exclude": {"event.original": None}}, "login"),
            ({"exclude": {"user": "oracle", "src_ip": "2001:db8::/32"}}, "file quiet"),
        ]
        async with agent_for("wazuh") as agent:
            for filters, expected in cases:
                rows, pages = await every_page(
                    agent, "query_alerts", **MAY, **filters, order="oldest", limit=3
                )
                assert (" ".join(row["_id"] for row in rows), pages[0].get("warning")) == (expected, None), (
                    filters
                )

    async def test_alerts_are_counted_by_field_and_over_time(self):
        async with agent_for("wazuh") as agent:
            counts = {
                by: (await agent.ok("count_alerts", **MAY, by=by))["data"]
                for by in ("", "user", "src_ip", "agent,level")
            }
            timeline = (await agent.ok("alert_timeline", **MAY))["data"]

        assert counts[""]["counts"] == [{"value": "Failed login", "count": 5}]
        assert counts["user"]["counts"] == [{"value": "oracle", "count": 2}, {"value": "root", "count": 1}]
        assert {one["value"] for one in counts["src_ip"]["counts"]} == {"203.0.113.9", "2001:db8::9"}
        assert counts["src_ip"]["without_field"] == 3
        assert {"value": ["db2", "high"], "count": 1} in counts["agent,level"]["counts"]
        by_hour = [(one["count"], one["max_level"]) for one in timeline["counts"]]
        assert by_hour == [(2, "medium"), (2, "critical"), (1, "informational")]

    async def test_a_filter_with_no_meaning_is_refused_by_name(self):
        cases = [
            ("query_alerts", {"rule_id": 5501}, "rule_id is a UUID"),
            ("query_alerts", {"where": {"rule_id": 5501}}, "rule_id is a UUID"),
            ("query_alerts", {"min_level": "severe"}, "min_level: give one of informational"),
            ("query_alerts", {"where": {"level": 10}}, "level is one of informational"),
            ("query_alerts", {"where": {"rule.id": 5501}}, "give rule_id or wazuh.rule.id"),
            ("query_alerts", {"exclude": {"agent.name": "db1"}}, "give agent or wazuh.agent.name"),
            ("query_alerts", {"where": {"data.srcip": "203.0.113.9"}}, "give src_ip or source.ip"),
            ("query_alerts", {"where": {"user.nmae": "oracle"}}, "Did you mean user.name?"),
            ("query_alerts", {"where": {"state": "closed"}}, "no field for state"),
            ("count_alerts", {"by": "rule.level"}, "give level or wazuh.rule.level"),
            ("count_alerts", {"by": "log"}, "cannot count by log"),
            ("query_logs", {"min_level": 0, "mitre_id": "T1110"}, "cannot filter by min_level, mitre_id"),
            ("query_logs", {"exclude": {"level": "low"}}, "cannot filter by level"),
        ]
        async with agent_for("wazuh") as agent:
            for tool, arguments, said in cases:
                assert said in (await agent.fails(tool, **arguments))["error"], arguments

    async def test_suricatas_traffic_gives_the_same_replies_as_on_4(self, monkeypatch):
        # These periods leave out what only the tests of 4 make up.
        traffic, alerts = {"until": "2020-02-29"}, {"since": "2022-01-01", "until": "2022-12-31"}
        calls = [
            ("query_dns_events", traffic),
            ("query_dns_events", traffic | {"record_type": "SOA", "name": "in-addr"}),
            ("query_dns_events", traffic | {"rcode": "NXDOMAIN"}),
            ("query_network_flows", traffic),
            ("query_network_flows", traffic | {"protocol": "UDP", "port": 53}),
            ("top_talkers", traffic),
            ("top_talkers", traffic | {"by": "dest_ip,app_proto", "top": 3}),
            ("query_ids_alerts", alerts),
            ("query_ids_alerts", alerts | {"max_severity": 3}),
            ("query_ids_alerts", alerts | {"signature_id": "1:2013504:6", "port": 80, "text": "ubuntu"}),
            ("query_ids_alerts", alerts | {"signature": "apt user", "src_ip": "10.0.0.0/8"}),
        ]

        async def replies():
            async with agent_for("network") as agent:
                answers = [await agent.ok(tool, **arguments) for tool, arguments in calls]
            return [(one["data"], one.get("total")) for one in answers]

        on_5 = await replies()
        assert [call for call, (data, _) in zip(calls, on_5, strict=True) if not data] == []
        monkeypatch.setenv("WAZUH_VERSION", "4.12.0")
        for call, ours, theirs in zip(calls, on_5, await replies(), strict=True):
            assert json.dumps(ours).lower() == json.dumps(theirs).lower(), call  # ECS writes tcp for TCP

    async def test_a_finding_about_a_request_is_a_web_attack(self):
        async with agent_for("network") as agent:
            web = await agent.ok("query_web_attacks", url="marker", src_ip="192.0.2.0/24", text="curl")

        assert [(one["_id"], one["url"]) for one in web["data"]] == [("finding-1", "/admin/marker-one")]

    async def test_the_indexer_server_searches_the_findings_and_has_no_tool_for_rules(self):
        async with agent_for("indexer") as agent:
            tools = await agent.tools()
            hits = (await agent.ok("query"))["data"]["hits"]["hits"]
            fields = (await agent.ok("list_fields", fields="source.ip"))["data"]
            indices = (await agent.ok("list_indices", index="wazuh-findings-*"))["data"]

        assert set(tools) == {"query", "list_indices", "list_fields"}
        assert (hits[0]["_id"], fields, len(indices)) == ("newest", [{"field": "source.ip", "type": "ip"}], 3)

    @pytest.mark.parametrize("server", ["wazuh", "indexer"])
    def test_the_debrief_reads_findings_and_events(self, server):
        report = debrief_of_the_case(server)

        assert [one["verdict"] for one in report["actions"]] == ["detected", "detected", "logged"]
        assert report["complete"]

    def test_doctor_names_the_version(self):
        assert steps_of_doctor()["version"]["detail"].startswith(
            "Wazuh 5: wazuh-findings-v5-* has alerts up to"
        )

    async def test_the_old_indices_do_not_hide_the_wrong_setting(self, monkeypatch):
        monkeypatch.delenv("WAZUH_VERSION")

        async with agent_for("wazuh") as agent:
            assert "sets WAZUH_VERSION=5" in (await agent.fails("query_alerts", **MAY))["error"]

    def test_nor_from_doctor_and_the_debrief(self, monkeypatch):
        monkeypatch.delenv("WAZUH_VERSION")

        assert "sets WAZUH_VERSION=5" in steps_of_doctor(fails=True)["version"]["detail"]
        assert "sets WAZUH_VERSION=5" in " ".join(debrief_of_the_case()["warnings"])

    @pytest.fixture
    def closed_index(self, indexer):
        indexer.admin.post("/wazuh-findings-v5-applications/_rollover").raise_for_status()
        index = "/.ds-wazuh-findings-v5-applications-000001"
        indexer.admin.post(f"{index}/_close").raise_for_status()
        yield
        indexer.admin.post(f"{index}/_open").raise_for_status()

    def test_a_closed_index_of_a_stream_is_not_passed_over(self, closed_index):
        reply, report = (
            aptl_json("call", "wazuh", "query_alerts"),
            debrief_of_the_case(),
        )

        assert "applications-000001 is closed" in reply["warning"]
        assert "applications-000001 is closed" in " ".join(report["warnings"])
        assert not report["complete"]
