import json
from contextlib import AsyncExitStack

import pytest
import trustme
from mcp import Client

from aptl_mcp_common import create_mcp_server
from support.agent import Agent
from support.misp_standin import Misp
from support.soc import standing_in
from support.standins import Manager, Shuffle, TheHive

pytestmark = pytest.mark.xdist_group("opensearch")


async def test_an_agent_takes_an_alert_to_a_case_a_response_and_a_new_rule(indexer, monkeypatch):
    async with AsyncExitStack() as stack:
        ca = trustme.CA()
        _, _, _, shuffle = [
            await stack.enter_async_context(standing_in(kind, monkeypatch, ca))
            for kind in (Manager, Misp, TheHive, Shuffle)
        ]
        server = create_mcp_server("wazuh", "threatintel", "casemgmt", "soar", "indexer")
        client = await stack.enter_async_context(Client(server))
        wazuh, intel, cases, soar, rules = (
            Agent(client, prefix) for prefix in ("wazuh", "threatintel", "cases", "soar", "indexer")
        )

        (alert,) = (await wazuh.ok("query_alerts", min_level=10))["data"]
        address = alert["src_ip"]
        assert alert["rule_id"] == "20152"

        assert (await intel.ok("search_iocs", value=address))["data"] == []
        await intel.ok("add_indicator", event_id=1, type="ip-src", value=address)
        (known,) = (await intel.ok("correlate_observable", value=address))["data"]

        case = (await cases.ok("create_case", title=alert["description"], description=known["event"]))["data"]
        await cases.ok("add_observable", case_id=case["number"], data_type="ip", data=address, ioc=True)
        (observable,) = (await cases.ok("list_case_items", case_id=case["_id"], kind="observables"))["data"]
        assert observable["data"] == address

        (workflow,) = (await soar.ok("search_workflows", query="block"))["data"]
        run = (await soar.ok("execute_workflow", workflow_id=workflow["id"], argument={"ip": address}))[
            "data"
        ]
        shuffle.answer.runs[run["execution_id"]]["status"] = "FINISHED"
        assert json.loads((await soar.ok("get_execution", **run))["data"]["argument"]) == {"ip": address}

        line = (await wazuh.ok("get_alert", id=alert["_id"]))["data"]["full_log"]
        assert (await rules.ok("test_log", event=line))["data"]["alert"] is False
        xml = f'<group name="local,"><rule id="100100" level="12"><match>{address}</match></rule></group>'
        await rules.ok("create_rule", xml=xml)
        assert (await rules.ok("test_log", event=line))["data"]["rule"]["id"] == "100100"
        await rules.ok("validate_configuration")
        await rules.ok("restart_manager")
        assert (await rules.ok("manager_status"))["data"]["wazuh-analysisd"] == "running"
