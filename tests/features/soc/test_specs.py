"""Every tool of a service that has a spec, with all of its arguments and with the fewest."""

from uuid import UUID

import pytest

from aptl_mcp_common import load_config
from support.https import Received
from support.misp_standin import Misp
from support.soc import soc_agent
from support.standins import Manager, TheHive

XML = '<group name="local,"><rule id="100100" level="7"><match>x</match></rule></group>'
TIMES = {"since": "7d", "until": "2030-01-01"}
CASE_FILTERS = {"stage": "New", "status": "New", "min_severity": 3, "tag": "a", "title": "b", **TIMES}
TEXTS = {"title": "T", "description": "D"}

# For each tool: the arguments that it needs, and all the others.
CALLS = {
    "wazuh": {
        "list_agents": ({}, {"status": "active", "group": "default", "search": "web"}),
        "active_response": (
            {"agent_id": 1, "command": "!firewall-drop"},
            {"src_ip": "192.0.2.1", "user": "me", "arguments": ["a"]},
        ),
        "create_detection_rule": ({"xml": XML}, {"filename": "a.xml", "overwrite": True}),
    },
    "indexer": {
        "create_rule": ({"xml": XML}, {"filename": "a.xml", "overwrite": True}),
        "find_rules": (
            {},
            {
                "rule_id": 5501,
                "search": "a",
                "group": "b",
                "level": "3-5",
                "mitre_id": "T1078",
                "filename": "a.xml",
            },
        ),
        "list_rule_files": ({}, {"folder": "ruleset/rules"}),
        "get_rule_file": ({"filename": "a.xml"}, {}),
        "delete_rule_file": ({"filename": "a.xml"}, {}),
        "test_log": ({"event": "x"}, {"log_format": "json", "location": "a", "token": "8cd2"}),
        "validate_configuration": ({}, {}),
        "restart_manager": ({}, {}),
        "manager_status": ({}, {}),
    },
    "threatintel": {
        "create_event": (
            {"info": "I"},
            {"threat_level": 1, "analysis": 1, "distribution": 1, "date": "today"},
        ),
        "add_indicator": (
            {"event_id": 1, "type": "domain", "value": "a.example"},
            {"event_id": "2", "category": "Network activity", "to_ids": False, "comment": "C"},
        ),
        "search_iocs": (
            {},
            {
                "value": "a",
                "type": "url",
                "category": "Other",
                "tags": ["t"],
                "to_ids": True,
                "event_id": 1,
                "since": "1d",
            },
        ),
        "correlate_observable": ({"value": "a.example"}, {}),
        "get_events": ({}, {"info": "%a%", "value": "b", "tags": ["t"], "threat_level": 1, **TIMES}),
        "get_event": ({"event_id": 1}, {}),
        "publish_event": ({"event_id": 1}, {}),
        "add_tag": ({"uuid": str(UUID(int=1)), "tag": "tlp:amber"}, {}),
        "add_sighting": ({"value": "a.example"}, {"time": "5m", "source": "S"}),
        "check_warninglists": ({"values": ["10.0.0.1"]}, {}),
    },
    "casemgmt": {
        "create_case": (TEXTS, {"severity": 4, "tlp": 0, "tags": ["t"], "assignee": "me@lab.example"}),
        "list_cases": ({}, CASE_FILTERS),
        "get_case": ({"case_id": 1}, {}),
        "update_case": (
            {"case_id": "~1"},
            {
                **TEXTS,
                "status": "Other",
                "summary": "S",
                "severity": 1,
                "assignee": "me",
                "add_tags": ["a"],
                "remove_tags": ["b"],
            },
        ),
        "add_observable": (
            {"case_id": 1, "data_type": "ip", "data": "192.0.2.1"},
            {"message": "M", "ioc": False, "tags": ["t"]},
        ),
        "add_comment": ({"case_id": 1, "message": "M"}, {}),
        "add_task": ({"case_id": 1, "title": "T"}, {"description": "D", "assignee": "me"}),
        "update_task": ({"task_id": "~1"}, {"status": "Completed", "assignee": "me"}),
        "list_case_items": ({"case_id": 1, "kind": "comments"}, {"kind": "tasks"}),
        "create_alert": (TEXTS, {"severity": 1, "tags": ["t"], "type": "a", "source": "b", "source_ref": 12}),
        "list_alerts": ({}, {**CASE_FILTERS, "source": "b"}),
        "get_alert": ({"alert_id": "~1"}, {}),
        "list_alert_observables": ({"alert_id": "~1"}, {}),
        "alert_to_case": ({"alert_id": "~1"}, {"title": "T", "severity": 3}),
    },
}


@pytest.mark.parametrize("server", CALLS)
async def test_every_request_is_one_that_the_spec_describes(server, monkeypatch):
    async with soc_agent(server, monkeypatch) as (agent, service):
        tools, config = await agent.tools(), load_config(server)
        for_indexer = {
            name for name, query in config.queries.items() if config.endpoints and not query.endpoint
        }
        assert set(CALLS[server]) == set(tools) - for_indexer

        for tool, (needed, others) in CALLS[server].items():
            offered = set(tools[tool].input_schema["properties"]) - {"limit", "cursor", "params", "body"}
            assert set(needed | others) == offered
            reply = await agent.ok(tool, **needed)
            assert reply["data"] or reply["status"] == 204, tool
            await agent.ok(tool, **needed | others)

    assert not any(b"null" in request.body or b'""' in request.body for request in service.requests)


@pytest.mark.parametrize(
    ("stand_in", "method", "target", "body"),
    [
        (Manager, "PUT", "/manager/files", b""),
        (Manager, "GET", "/agents?stauts=active", b""),
        (Manager, "PUT", "/active-response?agents_list=1", b'{"command":"a"}'),
        (Misp, "POST", "/attributes/add", b'{"type":"url","value":"a"}'),
        (Misp, "POST", "/events/add", b'{"info":"a","threat_level_id":1}'),
        (Misp, "POST", "/events/restSearch", b'{"date_from":"2024-01-01","page":1,"limit":1}'),
        (TheHive, "POST", "/api/v1/alert", b'{"title":"a","description":"b","type":"c","source":"d"}'),
        (TheHive, "POST", "/api/v1/query", b'{"query":[{"_name":"filter","_eq":{"_field":"a"}}]}'),
    ],
)
def test_the_spec_check_refuses_what_the_spec_does_not_describe(stand_in, method, target, body):
    service = stand_in()
    service(
        Received(
            method, target, {"authorization": stand_in.authorization, "accept": "application/json"}, body, 1
        )
    )

    assert service.mistakes
