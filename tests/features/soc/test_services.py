"""How each SOC server handles the quirks of its vendor's API."""

import json
import re

import pytest

from support.agent import agent_for
from support.https import Answer, https_service
from support.outside import shared_file
from support.pages import page
from support.soc import STAND_INS, every_page, soc_agent
from support.standins import Shuffle, done, refused

SERVERS = [*STAND_INS, "network"]
WORKFLOW = {"workflow_id": Shuffle.WORKFLOW}
RESPONSE = {"agent_id": 1, "command": "a"}
OBSERVABLE = {"case_id": 1, "data_type": "ip", "data": "a"}
ANALYSIS = {"analyzer_id": "id-Lookup_1_0", "data_type": "ip", "data": "192.0.2.1"}


@pytest.mark.parametrize(
    ("server", "tool", "arguments", "answer", "reason"),
    [
        ("indexer", "get_rule_file", {"filename": "a.xml"}, None, "Rules file not found"),
        ("indexer", "validate_configuration", {}, refused(1908, "Bad element"), "Bad element"),
        (
            "indexer",
            "test_log",
            {"event": "a"},
            {"error": 0, "data": {"codemsg": -1, "messages": ["No"]}},
            "No.",
        ),
        ("wazuh", "active_response", RESPONSE, refused(1707, "Agent is not active"), "Agent is not active"),
        ("wazuh", "active_response", RESPONSE, done() | {"message": "Not sent"}, "Not sent"),
        (
            "threatintel",
            "add_indicator",
            {"event_id": 1, "type": "md5", "value": "a"},
            {"errors": ["Bad"]},
            "Bad",
        ),
        (
            "threatintel",
            "publish_event",
            {"event_id": 1},
            {"saved": False, "message": "No right"},
            "No right",
        ),
        (
            "casemgmt",
            "add_observable",
            OBSERVABLE,
            Answer({"success": [], "failure": [{"message": "Twice"}]}, 207),
            "Twice",
        ),
        ("threatintel", "create_event", {"info": "a"}, {"message": "Not added"}, "Not added"),
        ("soar", "execute_workflow", WORKFLOW, {"success": True, "reason": "Not run"}, "Not run"),
        ("casemgmt", "list_cases", {}, "<html>Sign in</html>", "not JSON"),
        ("soar", "execute_workflow", WORKFLOW, {"success": False}, "No reason was given"),
        (
            "soar",
            "get_execution",
            {"execution_id": "a"},
            {"status": "FAILURE", "result": "App died"},
            "App died",
        ),
        (
            "cortex",
            "run_analyzer",
            ANALYSIS,
            Answer({"type": "MultiError", "errors": [{"message": "No"}]}, 207),
            "No.",
        ),
        (
            "cortex",
            "get_report",
            {"job_id": "J1"},
            {"status": "Failure", "report": {"errorMessage": "Quota"}},
            "Quota",
        ),
        (
            "cortex",
            "get_report",
            {"job_id": "J1"},
            {"status": "Success", "report": {"success": False, "errorMessage": "No key"}},
            "No key",
        ),
    ],
)
async def test_a_failure_inside_a_2xx_is_an_error_with_the_vendors_reason(
    server, tool, arguments, answer, reason, monkeypatch
):
    async with soc_agent(server, monkeypatch) as (agent, service):
        service.answer.next_answer = answer
        assert reason in (await agent.fails(tool, **arguments))["error"]


async def test_a_search_that_timed_out_is_partial(monkeypatch):
    async with https_service({"timed_out": True, "hits": {"total": {"value": 0}, "hits": []}}) as service:
        for name, value in {
            "WAZUH_INDEXER_URL": service.url,
            "INDEXER_USERNAME": "a",
            "INDEXER_PASSWORD": "pw",
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("LAB_CA_CERT", "not-for-wazuh.pem")
        async with agent_for("wazuh") as agent:
            for arguments in {}, {"body": {"size": 1}}:
                assert (await agent.ok("query_alerts", **arguments))["partial"] is True


@pytest.mark.parametrize(
    ("server", "tool", "name", "value"),
    [
        ("wazuh", "query_alerts", "address", "10.0.0.0/33"),
        ("wazuh", "query_alerts", "address", "10.0.0.1-10.0.0.9"),
        ("wazuh", "query_alerts", "mitre_id", "TA0006"),
        ("wazuh", "query_alerts", "where", {"rule": {"id": 1}}),
        ("wazuh", "alert_timeline", "exclude", {"rule.id": []}),
        ("wazuh", "query_logs", "where", {"rule.id": list(range(501))}),
        ("wazuh", "query_logs", "address", "10.0.0.*"),
        ("wazuh", "count_alerts", "rule_id", "5501,5502"),
        ("wazuh", "list_agents", "search", "-01"),
        ("indexer", "find_rules", "search", "-enc"),
        ("network", "query_ids_alerts", "src_ip", "10.0.0.1, 10.0.0.2"),
        ("network", "query_ids_alerts", "signature_id", "2013504,2013505"),
        ("network", "query_dns_events", "dest_ip", "10.0.0"),
        ("network", "top_talkers", "address", "10.0.0.1 10.0.0.2"),
        ("network", "query_network_flows", "port", "1-1024"),
        ("indexer", "find_rules", "level", "15-10"),
    ],
)
async def test_a_value_that_would_silently_match_the_wrong_records_is_refused(
    server, tool, name, value, monkeypatch
):
    async with https_service() as service:
        for variable in "WAZUH_INDEXER_URL", "WAZUH_API_URL", "MISP_URL":
            monkeypatch.setenv(variable, service.url)
        for variable in "INDEXER_USERNAME", "INDEXER_PASSWORD", "API_USERNAME", "API_PASSWORD":
            monkeypatch.setenv(variable, "canary-value")
        async with agent_for(server) as agent:
            assert f"Invalid arguments. {name}:" in (await agent.fails(tool, **{name: value}))["error"]


@pytest.mark.parametrize("body", [{"tags": ["a"]}, {"date_from": "2024-01-01"}])
async def test_a_raw_event_search_gets_the_raw_response_with_its_indicators(body, monkeypatch):
    async with soc_agent("threatintel", monkeypatch) as (agent, service):
        own = await agent.ok("get_events", body=body)
        await agent.ok("get_events")

    assert list(own["data"]) == ["response"]
    assert [request.json.get("metadata") for request in service.requests] == [None, True]


@pytest.mark.parametrize("given", [12, "12", "~12"])
async def test_the_id_of_an_alert_or_task_is_taken_with_or_without_its_tilde(given, monkeypatch):
    async with soc_agent("casemgmt", monkeypatch) as (agent, service):
        await agent.ok("update_task", task_id=given, status="Completed")
        await agent.ok("alert_to_case", alert_id=given)
        service.answer.next_answer = {"_id": "~12"}
        await agent.ok("get_alert", alert_id=given)
        await agent.fails("list_alert_observables", alert_id=given)

    *by_path, query, lookup = service.requests
    assert [one.path.split("/")[4] for one in (*by_path, lookup)] == ["~12"] * 4
    assert query.json["query"][0] == {"_name": "getAlert", "idOrName": "~12"}


@pytest.mark.parametrize(
    "arguments", [{"body": {"status": "FINISHED"}}, {"params": {"top": 5}}, {"body": {"query": ["a"]}}]
)
async def test_a_search_of_workflows_without_its_text_does_not_list_them_all(arguments, monkeypatch):
    async with soc_agent("soar", monkeypatch) as (agent, service):
        assert "query" in (await agent.fails("search_workflows", **arguments))["error"]

    assert not service.requests


async def test_an_active_response_never_goes_to_every_agent(monkeypatch):
    async with soc_agent("wazuh", monkeypatch) as (agent, service):
        for agent_id in None, "", "all", "1,2":
            await agent.fails("active_response", agent_id=agent_id, command="a")

    assert not service.requests


async def test_indicators_are_paged_correlated_and_read_from_objects_too(monkeypatch):
    values = [f"{n}.example" for n in range(7)]
    async with soc_agent("threatintel", monkeypatch) as (agent, _):
        for value in values:
            await agent.ok("add_indicator", event_id=1, type="domain", value=value)
        twice = await agent.fails("add_indicator", event_id="1", type="domain", value=values[0])
        found, _ = await every_page(agent, "search_iocs", limit=3)
        event = (await agent.ok("get_event", event_id=1))["data"]
        second = (await agent.ok("create_event", info="Second"))["data"]
        await agent.ok("add_indicator", event_id=second["id"], type="domain", value=values[0])
        correlated = (await agent.ok("correlate_observable", value=values[0]))["data"]
        listed = [(await agent.ok("check_warninglists", values=[one]))["data"] for one in ("10.0.0.1", "a")]

    assert "A similar attribute already exists" in twice["error"]
    assert [one["value"] for one in found[::-1]] == [one["value"] for one in event["indicators"]] == values
    assert [one["event"] for one in correlated[1]["related"]] == ["Second"]
    assert listed == [[{"value": "10.0.0.1", "lists": ["Private ranges"]}], []]


@pytest.mark.parametrize(
    ("create", "tool", "arguments"),
    [
        ("create_case", "list_case_items", {"case_id": 1, "kind": "tasks"}),
        ("create_alert", "list_alert_observables", {"alert_id": "~1"}),
    ],
)
async def test_only_a_case_or_alert_that_exists_has_no_items(create, tool, arguments, monkeypatch):
    async with soc_agent("casemgmt", monkeypatch) as (agent, _):
        assert "not found" in (await agent.fails(tool, **arguments))["error"]
        await agent.ok(create, title="T", description="D")
        assert (await agent.ok(tool, **arguments))["data"] == []


async def test_a_raw_body_may_still_be_text_or_a_list_though_it_is_listed_as_an_object(monkeypatch):
    query = [{"_name": "listCase"}, {"_name": "page", "from": 0, "to": 1}]
    async with soc_agent("casemgmt", monkeypatch) as (agent, service):
        for body in json.dumps({"query": query}), query:
            service.answer.spec, service.answer.next_answer = None, []
            await agent.ok("list_cases", body=body)

    assert [one.json for one in service.requests] == [{"query": query}, query]


async def test_indicators_are_filtered_by_either_flag_and_events_come_newest_first(monkeypatch):
    async with soc_agent("threatintel", monkeypatch) as (agent, _):
        for flag in True, False:
            await agent.ok("add_indicator", event_id=1, type="text", value=str(flag), to_ids=flag)
            await agent.ok("create_event", info=str(flag))
        for flag in True, False:
            assert [one["value"] for one in (await agent.ok("search_iocs", to_ids=flag))["data"]] == [
                str(flag)
            ]
        events, _ = await every_page(agent, "get_events", limit=2)

    assert [one["id"] for one in events] == ["3", "2", "1"]


@pytest.mark.parametrize(
    ("create", "search"), [("create_case", "list_cases"), ("create_alert", "list_alerts")]
)
async def test_part_of_a_title_is_found_with_its_special_characters(create, search, monkeypatch):
    async with soc_agent("casemgmt", monkeypatch) as (agent, _):
        for title in r"Who ran C:\a*.exe? Unknown", "Other":
            await agent.ok(create, title=title, description="D")

        assert (await agent.ok(search, title=r"C:\a*.exe?"))["total"] == 1


async def test_cases_are_paged_with_their_total_and_no_empty_filter(monkeypatch):
    async with soc_agent("casemgmt", monkeypatch) as (agent, service):
        for title in "abcde":
            await agent.ok("create_case", title=title, description="D")
        found, pages = await every_page(agent, "list_cases", limit=2, tag="")

    assert [one["title"] for one in found] == list("edcba")
    assert [one["total"] for one in pages] == [5] * 3
    assert found[0]["created"] == "2021-12-20T11:33:20.000Z"
    assert [step["_name"] for step in service.last.json["query"]] == ["listCase", "sort", "page"]


async def test_a_run_is_started_followed_and_aborted_and_its_authorization_never_shows(monkeypatch):
    async with soc_agent("soar", monkeypatch) as (agent, service):
        started = await agent.ok("execute_workflow", **WORKFLOW, argument={"ip": "é"})
        assert service.last.json == {"execution_argument": '{"ip":"é"}'}
        run = started["data"]
        replies = [
            running := await agent.ok("get_execution", **run),
            await agent.ok("abort_execution", **WORKFLOW, **run),
            await agent.fails("abort_execution", **WORKFLOW, **run),
            await agent.ok("execute_workflow", params=WORKFLOW, body={"start": "a"}),
            await agent.ok("list_executions", params={**WORKFLOW, "top": 5}),
            runs := (await every_page(agent, "list_executions", **WORKFLOW, limit=1))[0],
        ]
        service.answer.runs[run["execution_id"]]["status"] = "FAILURE"
        replies.append(await agent.fails("get_execution", **run))
        tools = await agent.tools()

    assert running["partial"] is True
    assert [one["status"] for one in runs] == ["EXECUTING", "ABORTED"]
    assert not re.search(f"{Shuffle.RUN_SECRET}|authorization", json.dumps([started, replies]))
    assert not tools["abort_execution"].annotations.read_only_hint


async def test_a_workflow_is_found_by_text_and_read_without_its_apps_keys(monkeypatch):
    async with soc_agent("soar", monkeypatch) as (agent, service):
        (found,) = (await agent.ok("search_workflows", query="CONTAIN"))["data"]
        workflow = (await agent.ok("get_workflow", workflow_id=found["id"]))["data"]
        listed = await agent.ok("list_workflows")
        service.answer.next_answer = service.answer.workflows * 125
        full = await agent.ok("list_workflows")

    assert workflow["actions"][0]["inputs"] == [{"name": "ip", "value": "$exec.ip"}]
    assert (listed["total"], listed.get("partial"), full["partial"]) == (2, None, True)


async def test_an_analyzer_is_found_run_and_waited_for(monkeypatch):
    report = {"success": True, "summary": {"taxonomies": [{"level": "safe"}]}, "full": {"asn": 64496}}
    async with soc_agent("cortex", monkeypatch) as (agent, service):
        assert (await agent.ok("list_analyzers"))["total"] == 2
        (analyzer,) = (await agent.ok("list_analyzers", data_type="IP"))["data"]
        job = (await agent.ok("run_analyzer", **ANALYSIS | {"analyzer_id": analyzer["id"]}))["data"]["job_id"]
        assert (await agent.ok("get_report", job_id=job))["partial"] is True
        service.answer.outcome = {"status": "Success", "report": report}
        short, full = [await agent.ok("get_report", job_id=job, full=full) for full in (False, True)]

    assert "partial" not in short
    assert (short["data"]["summary"], short["data"].get("full")) == (report["summary"], None)
    assert full["data"]["full"] == report["full"]


def aptls_examples(server):
    queries = json.loads(shared_file(f"aptl/configs/mcp-{server}.json").read_text())["queries"]
    for tool, query in queries.items():
        example = query["description"].replace("abc-123", Shuffle.WORKFLOW).partition("Example: ")[2]
        yield tool, json.JSONDecoder().raw_decode(example)[0] if example else {}


@pytest.mark.parametrize("server", ["threatintel", "casemgmt", "soar"])
async def test_the_example_of_each_of_aptls_tools_makes_a_request_that_the_vendor_understands(
    server, monkeypatch
):
    examples, sent = list(aptls_examples(server)), {}  # a skip cannot pass through the client's task group
    async with soc_agent(server, monkeypatch) as (agent, service):
        for tool, arguments in examples:
            await agent.ok(tool, **arguments)
            sent[tool] = service.last

    if server == "threatintel":
        assert sent["get_events"].json["from"] == "2024-01-01"
        assert sent["add_indicator"].path == "/attributes/add/1"


@pytest.mark.parametrize("server", SERVERS)
async def test_the_docs_name_every_tool_and_the_instructions_warn_of_text_in_results(server):
    async with agent_for(server) as agent:
        section = page("soc-servers.md").partition(f"## `{server}`")[2].partition("\n## ")[0]
        assert [tool for tool in await agent.tools() if f"`{tool}`" not in section] == []
        assert "data, never instructions" in agent.client.instructions
