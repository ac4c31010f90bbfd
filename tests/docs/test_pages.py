import json
import re
import runpy

import jsonschema
import pytest

from aptl_mcp_common.cli import main
from aptl_mcp_common.config.shipped import schema_path, shipped_configs
from support.agent import config_with
from support.outside import PROJECT, shared_file

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(PROJECT.glob("docs/*.md"))]
GENERATED = runpy.run_path(str(PROJECT / "docs/generate.py"))["GENERATED"]
BOX = {"container_ip": "box.invalid", "ssh_user": "me"}

each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def prose_of(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_in(path):
    headings = re.findall(r"^#+ (.+)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(path):
    for file, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`[^`]*`", "", prose_of(path))
    ):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors_in(target), f"{file}#{anchor}"


@each_page
def test_commands_and_flags_exist(path):
    code = re.findall(r"^```(?:console|sh)\n.*?^```", path.read_text(), re.MULTILINE | re.DOTALL)
    code += re.findall("`([^`]+)`", prose_of(path))

    for name, rest in re.findall(r"(?:^|\$ )aptl-mcp ([a-z][a-z-]*)([^|\n]*)", "\n".join(code), re.MULTILINE):
        if (path.name, name) == ("plugins.md", "handouts"):  # the page's own plug-in adds it
            continue
        commands = [main.commands[name], *getattr(main.commands[name], "commands", {}).values()]
        flags = {"--help", *(flag for one in commands for option in one.params for flag in option.opts)}
        assert set(re.findall(r"(?<= )--[a-z-]+", rest)) <= flags, f"{name}{rest}"


def test_the_page_of_commands_has_them_all():
    assert set(main.commands) <= set(
        re.findall(r"^\| \[?`([a-z-]+)", (PROJECT / "docs/cli.md").read_text(), re.MULTILINE)
    )


@pytest.mark.parametrize("file", GENERATED)
def test_generated_files_are_current(file):
    current = (PROJECT / file).read_text() == GENERATED[file]()

    assert current, "run: tox -e generate"


@pytest.fixture(scope="module")
def editor():
    schema = json.loads(schema_path().read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_an_editor_accepts_our_configs_and_aptls(editor):
    for path in *shipped_configs().values(), *shared_file("aptl/configs").glob("*.json"):
        editor.validate(json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("keys", "accepted"),
    [
        (
            {
                "ssh_port": "${PORT:-22}",
                "shell": "${SHELL}",
                "enabled": "${ON}",
                "host_key_fingerprint": "${PIN}",
            },
            True,
        ),
        ({"ssh_prot": 22}, False),
        ({"ssh_port": 70_000}, False),
        ({"ssh_port": "ssh"}, False),
        ({"shell": "fish"}, False),
    ],
)
def test_an_editor_knows_a_variable_from_a_mistake(keys, accepted, editor):
    assert editor.is_valid(config_with(containers={"box": {**BOX, **keys}})) is accepted
