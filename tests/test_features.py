"""Deleting a feature's folder leaves the library working, and every feature that does not build on it."""

import ast
import compileall
import json
import os
import shutil
import sys
from importlib.util import resolve_name
from pathlib import Path

import httpx2
import pytest

import aptl_mcp_common
from aptl_mcp_common.config.shipped import schema_path
from support.agent import Agent, config_with
from support.command import saved
from support.loopback import COMPLETION, json_service, listening
from support.outside import PROJECT
from support.shared_lab import Lab, add_caller, bearer
from support.sshd import ssh_server

pytestmark = pytest.mark.xdist_group("features")

PACKAGE = Path(aptl_mcp_common.__file__).parent
BUILDS_ON = {
    "authoring": set(),
    "chat": set(),
    "classroom": {"authoring"},  # for the client settings in a student's handout
    "demo": {"classroom", "exercise"},  # for `aptl-mcp demo`; `serve --demo` needs neither
    "exercise": {"soc"},  # for what an indexer's reply leaves out
    "intel": set(),
    "lilrae": set(),
    "soc": set(),
}
"""The features that each one imports. Its folder `console` does not count: only the console loads that."""

DEBRIEF = "debrief stored/week-3.json --record stored/state/record --alerts stored/eve.json"
COMMANDS = {
    "authoring": {"new web --url https://web.invalid": "Wrote web.json", "check tickets.json": "ok, 1 tool"},
    "chat": {"chat tickets.json --ask News?": "All quiet."},
    "classroom": {"access import roster.csv --url https://lab.invalid --client cursor": "Added 1: red-2."},
    "exercise": {DEBRIEF: "1 logged"},
    "lilrae": {
        "lilrae install lab --force": "are now aptl-mcp's",
        "call red info --project lab": "Kali Linux",
    },
}
"""Commands of each feature, with something that each prints."""
SERVED = {
    "demo": (["--demo"], "siem_get_alert", {"id": 3}, "Many failed logins"),
    "exercise": (["--exercise", "class.json"], "exercise_briefing", {}, "Map web1."),
    "intel": (["registry"], "registry_get_vulnerability", {"cve_id": "CVE-2099-0001"}, "Login bypass"),
    "soc": (["sbom"], "sbom_get_project", {"name": "shop"}, '"total_versions":0'),
    "classroom": (["--console"], "instructor_list_sessions", {}, '"sessions":[]'),
}
"""For each feature: its arguments for `serve`, a call of one of its tools, and something in the reply."""
ANSWERS = {
    "/chat/completions": COMPLETION,
    "/tickets": [{"id": 7}],
    "/sboms": {"data": [], "total": 0},
    "/projects/": {"project_name": "shop"},
}
# One process runs the commands and then serves, as most of its time goes on starting.
PROGRAM = """
import json, pkgutil, sys
from aptl_mcp_common import cli, features
from support.command import aptl, saved
printed = {command: aptl(*command.split()).stdout for command in json.loads(sys.argv[1])}
saved([[one.name for one in pkgutil.iter_modules(features.__path__)], printed], "seen.json")
cli.main(sys.argv[2:])
"""


def imported_features(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            is_from = isinstance(node, ast.ImportFrom)
            start = resolve_name("." * node.level + (node.module or ""), package) + "." if is_from else ""
            modules = [(start + alias.name).split(".") for alias in node.names]
            yield from (
                parts[2] for parts in modules if parts[:2] == [PACKAGE.name, "features"] and parts[2:]
            )


def needs(feature):
    return {feature}.union(*map(needs, BUILDS_ON[feature]))


def test_the_table_says_which_features_each_one_really_imports():
    imports = {file.parent.name: set() for file in PACKAGE.glob("features/*/__init__.py")}
    for feature, found in imports.items():
        for file in PACKAGE.glob(f"features/{feature}/**/*.py"):
            is_for_console = file.is_relative_to(PACKAGE / "features" / feature / "console")
            found |= {*imported_features(file)} - {feature, *["classroom"] * is_for_console}

    assert imports == BUILDS_ON


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The package as it is installed. It is compiled here, or each copy would compile it again."""
    folder = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("package") / PACKAGE.name)
    shutil.copytree(schema_path().parents[1], folder / "configs", dirs_exist_ok=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


@pytest.fixture(scope="module")
def lab_variables():
    with ssh_server() as sshd, json_service(ANSWERS) as url:
        yield {
            "RED_SSH_HOST": "127.0.0.1",
            "RED_SSH_PORT": str(sshd.port),
            "RED_SSH_USER": sshd.user,
            "RED_SSH_KEY": str(sshd.key),
            "MCP_API_BASE_URL": url,
            "LLM_BASE_URL": f"{url}/v1",
            "LLM_MODEL": "scripted",
            "APTL_MCP_ACCESS_FILE": "access.json",
        }


def write_users_files():
    queries = {"list": {"url": "/tickets", "read_only": True}}
    tickets = config_with(api={"baseUrl": "${MCP_API_BASE_URL}"}, queries=queries)
    saved(tickets, "tickets.json")
    saved({"name": "class", "red": {"callers": ["teacher"], "briefing": "Map web1."}}, "class.json")
    saved(b"name,servers\nred-2,red\n", "roster.csv")
    shutil.copytree(PROJECT / "tests/released/b1983fb", "stored")
    for name in "aptl.json", "mcp/build-all-mcps.sh", "mcp/mcp-tickets/docker-lab-config.json":
        saved(tickets, f"lab/{name}")


@pytest.mark.parametrize("deleted", [*([name] for name in BUILDS_ON), [*BUILDS_ON]], ids="+".join)
async def test_all_else_works_without_a_features_folder(deleted, package, lab_variables, tmp_path):
    copy = shutil.copytree(package, tmp_path / PACKAGE.name, copy_function=os.link)
    for feature in deleted:
        shutil.rmtree(copy / "features" / feature)
    variables = os.environ | lab_variables | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{PROJECT / 'tests'}"}
    left = BUILDS_ON.keys() - deleted
    working = {feature for feature in left if needs(feature) <= left}
    serving = working | (left & {"demo"})
    expected = {"--help": "serve"} | {k: v for one in working for k, v in COMMANDS.get(one, {}).items()}
    program = [sys.executable, "-c", PROGRAM, json.dumps([*expected])]
    arguments = [word for feature in serving & SERVED.keys() for word in SERVED[feature][0]]
    write_users_files()
    token = add_caller(Path.cwd(), "teacher", "--server", "*", *["--instructor"] * ("classroom" in serving))

    serve = ["serve", "red", "tickets.json", *arguments, "--http", "127.0.0.1:0"]
    with listening(*serve, program=program, env=variables) as url:
        await use_the_server(url, token, serving)

    present, printed = json.loads(Path("seen.json").read_text())
    assert set(present) == left
    assert {name: printed[name] for name, text in expected.items() if text not in printed[name]} == {}


async def use_the_server(url, token, features):
    async with Lab(Path.cwd(), None, url).agent(token, "kali") as red:
        assert "session_command" in await red.tools()
        assert (await red.ok("run_command", command="echo $((6 * 7))"))["output"]["stdout"] == "42\n"
        assert (await Agent(red.client, "lab").ok("list"))["data"] == [{"id": 7}]
        for _, tool, arguments, expected in map(SERVED.get, features & SERVED.keys()):
            assert expected in (await red.client.call_tool(tool, arguments)).content[0].text
    if "classroom" in features:
        page = url.replace("/mcp", "/console/timeline")
        assert "kali_run_command" in httpx2.get(page, headers=bearer(token), trust_env=False).text
