"""The example plug-in, installed from its wheel, and the page that builds it."""

import ast
import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
from mcp import Client, StdioServerParameters

import aptl_mcp_common
from aptl_mcp_common import plugins
from support.agent import Agent, config_with
from support.command import aptl, aptl_json, saved
from support.debriefing import Lab
from support.outside import PROJECT
from support.pages import BLOCK, page, run_console

EXAMPLE = PROJECT / "examples/plugin"
SOURCES = sorted(EXAMPLE.glob("aptl_mcp_example/*.py"))
BLOCKS = BLOCK.findall(page("plugins.md"))
FILES = {title: content for _, title, content, _ in BLOCKS if title}


def test_the_page_holds_the_whole_example():
    files = [EXAMPLE / "pyproject.toml", *SOURCES]

    assert {name: text for name, text in FILES.items() if name.startswith("plugin/")} == {
        f"plugin/{file.relative_to(EXAMPLE)}": file.read_text() for file in files
    }


def test_it_needs_only_our_public_names():
    nodes = [node for file in SOURCES for node in ast.walk(ast.parse(file.read_text()))]
    imported = {one.name for node in nodes if isinstance(node, ast.Import) for one in node.names}
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom) and not node.level):
        imported |= {f"{node.module}.{one.name}" for one in node.names}
    public = {f"aptl_mcp_common.{name}" for name in aptl_mcp_common.__all__}

    assert {name for name in imported - public if name.split(".")[0] not in sys.stdlib_module_names} == {
        "click"
    }
    assert tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["dependencies"] == ["aptl-mcp"]


@pytest.fixture
def lab_json(provider, monkeypatch):
    """Save the page's config, with a real service and provider in place of its examples."""
    provider.client_id, provider.client_secret = "lab-agent", "your-secret"
    real = {"https://siem.example": provider.service.url, "https://login.example": provider.login.url}
    Path("lab.json").write_text(re.sub("|".join(real), lambda found: real[found[0]], FILES["lab.json"]))
    monkeypatch.setenv("SSL_CERT_FILE", provider.service.ca_file)


async def test_the_page_does_what_it_shows_and_an_mcp_client_gets_the_tools(lab_json, monkeypatch):
    (console,) = (content for language, _, content, _ in BLOCKS if language == "console")
    await run_console(console, monkeypatch)

    command = shutil.which("aptl-mcp")
    server = StdioServerParameters(command=command, args=["serve", "lab.json"], env=dict(os.environ))
    async with Client(server) as client:
        agent = Agent(client, "lab")
        assert (await agent.ok("read_handout", name="week-3"))["text"] == "Map web1.\n"
        assert (await agent.fails("read_handout", name="../lab"))["handouts"] == ["week-3"]
        assert (await agent.ok("run_command", command="cat *"))["output"]["stdout"] == "Map web1.\n"
        assert (await agent.ok("api_call", endpoint="/alerts"))["data"]["alerts"] == []


def test_the_debrief_reads_the_spool_and_says_what_it_could_not(example):
    lab = Lab()
    for time, path in (100, "/seen"), (900, "/unseen"):
        lab.run(time, f"curl http://192.0.2.20{path}")
    lab.network(100.1, "/seen")
    lab.save()
    for number, event in enumerate(lab.events):
        saved(event, f"spool/{number}.json")
    config = saved(config_with(alerts={"type": "spool", "folder": "spool"}))

    def debrief():
        return aptl_json("debrief", "exercise.json", "--record", "record", "--siem", config)

    assert [action["verdict"] for action in debrief()["actions"]] == ["detected", "missed"]
    saved(b"{", "spool/torn.json")
    report = debrief()
    assert [action["verdict"] for action in report["actions"]] == ["detected", "unknown"]
    assert "torn.json cannot be read" in json.dumps(report)


def test_the_list_has_every_kind_of_ours_and_of_the_example(example):
    rows = aptl_json("plugins")

    for package in "aptl-mcp", "aptl-mcp-example":
        assert {row["kind"] for row in rows if row["package"] == package} == plugins.ENTRY_POINT_GROUPS.keys()
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["name"] for row in rows} >= {"containers", "api", "ssh", "exec", "basic", "wazuh-jwt"}


@pytest.mark.parametrize("key", ["client_id", "home", "folder"])
def test_an_editor_can_be_given_the_plugins_keys(example, key):
    shipped = jsonschema.Draft202012Validator(
        json.loads((PROJECT / "configs/schema/config.json").read_text())
    )
    complete = jsonschema.Draft202012Validator(json.loads(aptl("plugins", "--schema").stdout))
    config = json.loads(FILES["lab.json"])

    shipped.validate(config)
    complete.validate(config)
    assert not complete.is_valid(json.loads(FILES["lab.json"].replace(f'"{key}"', f'"{key}s"')))
