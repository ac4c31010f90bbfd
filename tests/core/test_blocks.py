"""Kinds of block, through a plug-in that is installed as any other package is."""

import json
import subprocess
import sys
from importlib import invalidate_caches
from operator import attrgetter
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from aptl_mcp_common import ConfigError, Runtime, load_config, plugins
from aptl_mcp_common.concurrency.workers import run_in_worker
from aptl_mcp_common.config.schema import editor_schema
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.serving.access.values import own_configs, require_no_secret
from support.agent import agent_for, config_with
from support.command import aptl, aptl_json, saved

TOKEN = "correct-horse-battery"
NOTES = {"host": "${NOTES_HOST:-https://notes.invalid}", "phrase": "${NOTES_PHRASE}"}
API = {"baseUrl": "https://siem.invalid"}

SOURCE = '''
from aptl_mcp_common import Block, BlockKind, Check, Deferred, Secret, StepFailedError
from aptl_mcp_common import Tool, ToolError, Toolset


class Mirror(Block):
    phrase: Deferred[Secret]


class Notes(Block):
    """A notebook."""

    host: Deferred[str]
    phrase: Deferred[Secret]
    title: str = ""
    pages: int = 1
    mirrors: list[Mirror] = []
    protected_network: bool = False


def phrases(block):
    return " ".join(one.phrase.get_secret_value() for one in (block, *block.mirrors))


def toolset(block, config):
    async def where(arguments, context):
        return {"host": block.host, "pages": block.pages, "server": config.server.name}

    async def refuse(arguments, context):
        raise ToolError(f"It refused {phrases(block)}")

    async def crash(arguments, context):
        raise KeyError(phrases(block))

    return Toolset([Tool(one.__name__, "", one) for one in (where, refuse, crash)])


def checks(block, config):
    async def run(report):
        report.note("open", block.host)
        raise StepFailedError("login", f"It refused {phrases(block)}", "notes.phrase")

    return [Check("notes", run)]


def fail(block, config):
    raise KeyError(phrases(block))


async def fail_later(report):
    raise KeyError("lost")


KIND = BlockKind(Notes, toolset, checks)
BARE = BlockKind(Notes)
NO_MODEL = BlockKind(dict)
BAD_TOOLSET = BlockKind(Notes, fail)
NO_TOOLSET = BlockKind(Notes, lambda block, config: ["where"])
BAD_CHECKS = BlockKind(Notes, toolset, fail)
BAD_CHECK = BlockKind(Notes, toolset, lambda block, config: [Check("notes", fail_later)])
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"

    def install(target="lab_notes:KIND", package="lab-notes"):
        info = site / f"{package.replace('-', '_')}-1.0.dist-info"
        saved(f"Name: {package}\nVersion: 1.0\n".encode(), info / "METADATA")
        saved(f"[aptl_mcp.blocks]\nnotes = {target}\n".encode(), info / "entry_points.txt")
        saved(SOURCE.encode(), site / "lab_notes.py")
        monkeypatch.syspath_prepend(site)
        invalidate_caches()
        plugins.installed.cache_clear()

    monkeypatch.setenv("NOTES_PHRASE", TOKEN)
    yield install
    plugins.installed.cache_clear()
    sys.modules.pop("lab_notes", None)


def problems_of(**blocks):
    (findings,) = aptl_json("check", saved(config_with(**blocks)), code=1)
    return {one["key"]: one["message"] for one in findings["problems"]}


def steps_of(code, **blocks):
    (report,) = aptl_json("doctor", saved(config_with(**blocks)), code=code)
    return report["steps"]


async def test_a_plugins_block_has_variables_and_can_be_extended(install, monkeypatch):
    install()
    monkeypatch.setenv("PAGES", "7")
    saved(config_with(notes=NOTES), "base.json")

    async with agent_for(saved({"extends": "base.json", "notes": {"pages": "${PAGES}"}})) as agent:
        reply = await agent.ok("where")

    assert reply == {"success": True, "host": "https://notes.invalid", "pages": 7, "server": "test"}
    without = load_config({"extends": "base.json", "notes": None, "api": API})
    assert list(without.blocks) == ["api"]


def test_a_misspelt_block_and_the_faults_within_it_come_at_once(install):
    install()

    assert problems_of(ntoes={**NOTES, "pagse": 2, "title": 5}) == {
        "ntoes": "there is no such key. Did you mean notes?",
        "notes.pagse": "there is no such key. Did you mean pages?",
        "notes.title": "should be a string in double quotes.",
    }


def test_a_block_whose_plugin_is_absent_says_so():
    (message,) = problems_of(zzz={"a": 1}).values()

    assert message.endswith("If a plug-in or a feature adds this block, it is not installed.")


@pytest.mark.parametrize("notes", [{"phrase": "${GONE}"}, {"mirrors": [{"phrase": "${GONE}"}]}])
async def test_an_unset_variable_is_named_by_each_call(install, notes):
    install()

    async with agent_for(config_with(notes=NOTES | notes)) as agent:
        assert "phrase needs GONE" in (await agent.fails("where"))["error"]


def test_an_unset_variable_is_never_used_as_it_is_written(install):
    install()

    with pytest.raises(ConfigError, match=r"notes\.title: the variable GONE is not set"):
        load_config(config_with(notes={**NOTES, "title": "${GONE}"}))
    (step,) = steps_of(1, notes={**NOTES, "phrase": "${GONE}"})
    assert (step["step"], step["config_key"], "GONE" in step["detail"]) == ("variables", "notes.phrase", True)


async def test_a_tools_fault_names_the_plugin_and_leaves_no_secret_in_an_error_log_or_record(install, caplog):
    install()
    notes = {**NOTES, "mirrors": [{"phrase": "second-staple-phrase"}]}

    async with agent_for(config_with(notes=notes)) as agent:
        replies = [await agent.fails(tool) for tool in ("refuse", "crash")]

    record = "".join(file.read_text() for file in state_folder().rglob("*.jsonl"))
    assert "It refused [hidden] [hidden]" in record
    assert "the plug-in lab-notes" in replies[1]["error"]
    assert "KeyError" in replies[1]["error"]
    for secret in TOKEN, "second-staple-phrase":
        assert secret not in f"{replies} {record} {caplog.text}"


def test_doctor_runs_its_checks_and_names_the_variable(install):
    install()

    opened, login = steps_of(1, notes=NOTES)

    assert (opened["status"], opened["detail"]) == ("ok", "https://notes.invalid")
    assert (login["detail"], login["variables"]) == ("It refused [hidden]", ["NOTES_PHRASE"])


async def test_its_secret_goes_to_no_address_that_a_found_file_chose_or_in_clear(install):
    install()
    plain = {**NOTES, "host": "http://notes.invalid"}

    async def reply_with(notes):
        async with agent_for(config_with(notes=notes)) as agent:
            return await agent.call("where")

    assert "in clear" in (await reply_with(plain))["error"]
    assert (await reply_with({**plain, "protected_network": True}))["success"]
    Path(".env").write_text("NOTES_HOST=https://elsewhere.invalid\n")
    assert "sets NOTES_HOST, but NOTES_PHRASE is not from that file" in (await reply_with(NOTES))["error"]


async def test_a_caller_has_its_own_values(install):
    install()
    runtime = Runtime(config_with(notes=NOTES), record=False)
    values = {"NOTES_HOST": "https://own.invalid", "NOTES_PHRASE": "own-phrase"}
    runtime.catalog.set_own_configs("ann", own_configs("ann", values, runtime.drafts))

    async with runtime:
        own, shared = [await runtime.dispatcher.call("lab_where", {}, Caller(name)) for name in ("ann", "bo")]

    assert ("own.invalid" in own.text, "notes.invalid" in shared.text) == (True, True)
    with pytest.raises(ConfigError, match="NOTES_PHRASE is a secret"):
        require_no_secret(values, values, runtime.drafts.values())


async def test_a_config_reaches_a_worker_with_its_blocks(install):
    install()
    config = load_config(config_with(notes=NOTES, knowledge={"store": "lab.db"}))

    returned = await run_in_worker(attrgetter("blocks"), config)

    assert returned == config.blocks
    assert returned["notes"].phrase.get_secret_value() == TOKEN


def test_a_kind_needs_neither_tools_nor_checks(install):
    install("lab_notes:BARE")

    assert list(Runtime(config_with(notes=NOTES), record=False).catalog.entries) == []
    assert [step["status"] for step in steps_of(0, notes=NOTES)] == ["skipped"]


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("absent:KIND", "ModuleNotFoundError"),
        ("lab_notes:Notes", "is not a BlockKind"),
        ("lab_notes:NO_MODEL", "whose model is a Block"),
        ("lab_notes:BAD_TOOLSET", "KeyError: '[hidden]'"),
        ("lab_notes:NO_TOOLSET", "must be a Toolset"),
        ("lab_notes:BAD_CHECKS", "KeyError: '[hidden]'"),
        ("lab_notes:BAD_CHECK", "KeyError: 'lost'"),
    ],
)
def test_a_broken_plugin_is_named_and_only_to_those_who_use_it(install, target, reason):
    install(target)

    (step,) = steps_of(1, notes=NOTES)

    assert "Cannot use the block notes of the plug-in lab-notes" in step["detail"]
    assert reason in step["detail"]
    assert aptl("check", saved(config_with(api=API, notes=None))).stdout.endswith("ok, 2 tools\n")
    assert list(problems_of(api=API, tols=[])) == ["tols"]


def test_two_plugins_with_one_name_are_both_named(install):
    install()
    install(package="other-notes")

    (message,) = problems_of(notes=NOTES).values()

    assert "lab-notes" in message
    assert "other-notes" in message


def test_a_start_loads_only_the_kinds_that_it_serves():
    program = (
        "import sys; from aptl_mcp_common import Runtime, plugins; Runtime('red', record=False);"
        "print(plugins.installed.cache_info().misses, *(name for name in sys.modules if '.intel.' in name))"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0\n"


def test_an_editor_allows_a_plugins_block_and_still_finds_typos(install):
    install()
    shipped, own = (Draft202012Validator(json.loads(editor_schema(choice))) for choice in (False, True))

    def verdicts(**blocks):
        return shipped.is_valid(config_with(**blocks)), own.is_valid(config_with(**blocks))

    assert verdicts(notes=NOTES, knowledge={"store": "lab.db"}) == (True, True)
    assert verdicts(notes={**NOTES, "pagse": 2}) == verdicts(tickets={}) == (True, False)
    assert verdicts(knowledge={"stroe": "lab.db"}) == verdicts(inherits="red") == (False, False)
    for typo in "contaners", "knowlegde", "Api", "queriess":
        assert verdicts(**{typo: {}}) == (False, False)
