"""A plug-in's source of alerts, through each way in which a user can name it."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from aptl_mcp_common import load_config, plugins
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.features.exercise.recognising import search_for
from aptl_mcp_common.features.exercise.sensors.sources import config_source, served_sources
from support.command import aptl, saved
from support.console import add_instructor, logged_in, served_console
from support.debriefing import WEB1, Lab

TOKEN = "s3cr3t-Token-91"
PLUGIN = """
import json
from aptl_mcp_common.config.alerts import AlertSource
from aptl_mcp_common.config.base import Deferred, LocalPath, Secret

class Listed(AlertSource):
    file: LocalPath
    token: Deferred[Secret]
    then: str = ""

    async def read(self, reading):
        print("This must not spoil the JSON.")
        for line in self.file.read_text().splitlines():
            reading.add(json.loads(line))
        if self.then == "raise":
            raise KeyError(self.token.get_secret_value())
        if self.then == "give up":
            reading.incomplete(f"{self.token.get_secret_value()} has expired.")
        if self.then == "add rubbish":
            reading.add(["no alert"])
"""


@pytest.fixture
def lab(monkeypatch):
    """An exercise with one detected and one missed action, and the plug-in on the path, also of workers."""
    Path("site/listed-1.dist-info").mkdir(parents=True)
    Path("site/listed-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: listed\nVersion: 1\n")
    Path("site/listed-1.dist-info/entry_points.txt").write_text(
        "[aptl_mcp.alert_sources]\nlisted = listed:Listed"
    )
    Path("site/listed.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(Path("site").absolute())
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    monkeypatch.setenv("LISTED_TOKEN", TOKEN)
    plugins.installed.cache_clear()
    lab = Lab()
    lab.run(100, f"curl http://{WEB1}/admin")
    lab.run(900, f"curl http://{WEB1}/quiet")
    lab.network(100.1, "/admin")
    lab.save()
    yield lab
    plugins.installed.cache_clear()


def config(**keys):
    alerts = {"type": "listed", "file": "alerts.json", "token": "${LISTED_TOKEN}"} | keys
    return saved({"server": {"name": "mine", "toolPrefix": "mine"}, "alerts": alerts}, "mine.json")


def debrief(path):
    return json.loads(aptl("debrief", "exercise.json", "--record", "record", "--siem", path, "--json").stdout)


def verdicts(report):
    return [action["verdict"] for action in report["actions"]]


def test_the_command_reads_a_plug_ins_source(lab):
    assert verdicts(debrief(config())) == ["detected", "missed"]


def test_a_block_can_name_our_file_source(lab):
    path = saved(
        {"server": {"name": "a", "toolPrefix": "a"}, "alerts": {"type": "file", "path": "alerts.json"}}
    )
    assert verdicts(debrief(path)) == ["detected", "missed"]


@pytest.mark.parametrize(
    ("then", "said"),
    [
        ("raise", "listed of the plug-in listed (KeyError: '[hidden]'"),
        ("give up", "[hidden] has expired."),
        ("add rubbish", "Document 3 is in no format"),
    ],
)
def test_a_source_that_fails_gives_unknown_and_shows_no_secret(lab, then, said):
    report = debrief(config(then=then))

    assert (verdicts(report), report["complete"]) == (["detected", "unknown"], False)
    assert said in report["warnings"][0]
    assert TOKEN not in str(report)


def test_a_source_that_lacks_its_variable_is_not_read(lab, monkeypatch):
    monkeypatch.delenv("LISTED_TOKEN")
    report = debrief(config())

    assert verdicts(report) == ["unknown", "unknown"]
    assert "token needs LISTED_TOKEN" in report["warnings"][0]
    assert "Set LISTED_TOKEN" in aptl("doctor", config(), code=1).stdout


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"thn": ""}, "alerts.thn: there is no such key. Did you mean then"), ({"type": "x"}, "'listed'")],
)
def test_its_keys_are_checked(lab, keys, said):
    with pytest.raises(ConfigError, match=said):
        load_config(config(**keys))


def test_doctor_reads_the_last_hour(lab):
    assert "warning  alerts       It has 0 events" in aptl("doctor", config()).stdout
    lab.events[0]["timestamp"] = datetime.now(UTC).isoformat()
    lab.save()
    assert "ok       alerts       It has 1 event " in aptl("doctor", config()).stdout
    assert "[hidden] has expired." in aptl("doctor", config(then="give up"), code=1).stdout


@pytest.mark.anyio
async def test_the_console_and_the_instructors_tool_read_it_in_a_worker(lab):
    token = add_instructor()
    Path("record/calls.jsonl").rename(Path(os.environ["APTL_STATE_DIR"], "record/calls.jsonl"))
    async with (
        served_console(config(), exercise="exercise.json") as served,
        logged_in(served, token) as client,
    ):
        report = json.loads(await client.text("/debrief/download", format="json"))
        teacher = served.front_end.gate.authenticator.identify(token.encode())
        call = served.front_end.runtime.dispatcher.call
        reply = json.loads((await call("instructor_debrief", {"part": "actions"}, teacher)).text)

    assert verdicts(report) == verdicts(reply) == ["detected", "missed"]


def test_a_server_reads_every_block_and_only_its_first_indexer(lab):
    configs = [load_config(one) for one in ("red", "wazuh", config(), "network")]

    assert [one.name for one in served_sources(configs)] == [configs[1].server.name, "mine"]


@pytest.mark.parametrize("name", ["wazuh", "network", "indexer"])
@pytest.mark.parametrize("kind", ["alerts", "archives"])
def test_a_copy_of_a_shipped_config_without_finds_is_read_in_the_same_way(name, kind):
    shipped = load_config(name)
    queries = {key: one.model_copy(update={"finds": None}) for key, one in shipped.queries.items()}
    said, recognised = (
        search_for(shipped, kind),
        search_for(shipped.model_copy(update={"queries": queries}), kind),
    )

    assert any(one.finds for one in shipped.queries.values())
    assert (said.query.url, said.names_the_index) == (recognised.query.url, recognised.names_the_index)


def test_finds_names_an_index_whatever_it_is_called():
    queries = {"old": {"url": "/old-alerts/_search"}, "new": {"url": "/ids/_search", "finds": "alerts"}}
    own = {
        "server": {"name": "a", "toolPrefix": "a"},
        "api": {"baseUrl": "https://siem.test"},
        "queries": queries,
    }

    assert search_for(load_config(own), "alerts").query.url == "/ids/_search"


def test_a_tool_of_any_name_is_an_action_if_it_says_so():
    lab = Lab()
    lab.call(100, "mine_execute", {"command": f"curl http://{WEB1}/admin"}, action="command", exit_code=0)
    lab.call(200, "mine_explain", {"command": f"curl http://{WEB1}/admin"})
    lab.network(100.1, "/admin")

    assert lab.verdicts() == ["detected"]


@pytest.mark.parametrize(("version", "seconds"), [("4", 0), ("5", 120)])
def test_an_indexer_of_wazuh_5_is_known_to_run_on_a_schedule_before_it_holds_anything(
    monkeypatch, version, seconds
):
    monkeypatch.setenv("WAZUH_VERSION", version)
    assert config_source(load_config("wazuh")).rule_interval == seconds
