"""Lists the public surface of the installed aptl-mcp, one fact a line.

A line is a path such as `tool > red > kali_run_command > command`. A path that ends in `is required`
is a demand on the user; every other path is something that the user may rely on.

A release's list is what that release's own code does, cut down to what its user docs show. To store it,
run this in the project's folder:

    mkdir /tmp/release && git archive COMMIT | tar x -C /tmp/release
    PYTHONPATH=/tmp/release:$PWD/tests python -P -m support.surface > tests/released/COMMIT/surface.txt
"""

import asyncio
import inspect
import json
import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from mcp import Client

import aptl_mcp_common
from aptl_mcp_common.cli import main
from aptl_mcp_common.config.shipped import schema_path, shipped_configs

from .surface_in_docs import REQUIRED, documented
from .surface_in_use import surface_in_use

SEPARATOR = " > "
ANY_TEXT = "accepts any text"

# docs/library.md names these methods as public. The constructors of the other classes are public too.
PUBLIC_METHODS = {
    "SSHConnectionManager": ["run", "open_session", "session", "sessions", "close", "__aenter__"],
    "PersistentSession": ["run", "close"],
    "HTTPClient": ["request", "download", "close", "__aenter__"],
    "ServerClient": ["request"],
}
READ_BY_USERS = {"CallContext", "CommandResult", "FinishedCall", "Response"}
NOT_BUILT_BY_USERS = {*READ_BY_USERS, "Config", "PersistentSession", "ServerClient"}

_IDENTITY = {"name": "lab", "toolPrefix": "lab"}
_MACHINE = {"container_ip": "127.0.0.1", "ssh_user": "tester", "ssh_password": "never-sent"}
# These yield the tools and arguments that no shipped config does.
OTHER_CONFIGS = {
    "any service": {"server": _IDENTITY, "api": {"baseUrl": "https://siem.invalid"}},
    "two containers with transfers": {
        "server": _IDENTITY,
        "containers": {name: {**_MACHINE, "transfer_folder": "transfers"} for name in ("one", "two")},
    },
}


def public_surface():
    """Return the paths of all facts, documented or not. It writes to the working and state folders."""
    paths = {*_python(), *_command(("command", "aptl-mcp"), main), *_config_keys(), *asyncio.run(_tools())}
    return paths | {*surface_in_use(paths)}


def as_lines(paths):
    return {SEPARATOR.join(path) for path in paths}


async def _tools():
    paths = []
    for name, config in {**{name: name for name in shipped_configs()}, **OTHER_CONFIGS}.items():
        async with Client(aptl_mcp_common.create_mcp_server(config, record=False)) as client:
            for tool in (await client.list_tools()).tools:
                paths += _schema(("tool", name, tool.name), tool.input_schema, {})
                if tool.annotations.read_only_hint:  # a read-only caller would lose it otherwise
                    paths.append(("tool", name, tool.name, "only reads"))
    return paths


def breaks(released, current):
    """Return what the release offered that is now gone, and each new demand on something that it offered."""
    gone = [
        f"gone: {line}"
        for line in released - current
        if not _is_demand(line) and not _is_covered(line, current)
    ]
    demands = [
        f"newly required: {line}"
        for line in current - released
        if _is_demand(line) and line.rsplit(SEPARATOR, 2)[0] in released
    ]
    return sorted(gone + demands)


def _is_demand(line):
    return line.endswith(SEPARATOR + REQUIRED)


def _is_covered(line, current):
    """Tell whether the line is a listed text, where any text is now accepted."""
    place, is_text, _ = line.partition(f'{SEPARATOR}accepts "')
    return bool(is_text) and f"{place}{SEPARATOR}{ANY_TEXT}" in current


def _python():
    for name in aptl_mcp_common.__all__:
        path, thing = ("python", name), getattr(aptl_mcp_common, name)
        yield path
        if inspect.isclass(thing):
            bases = [base.__name__ for base in thing.__mro__[1:]]
            yield from ((*path, f"is a {base}") for base in bases if base in aptl_mcp_common.__all__)
        if name in READ_BY_USERS:
            members = {*dir(thing), *(key for base in thing.__mro__ for key in inspect.get_annotations(base))}
            yield from ((*path, member) for member in members if not member.startswith("_"))
        if name not in NOT_BUILT_BY_USERS:
            yield from _parameters(path, thing)
        for method in PUBLIC_METHODS.get(name, ()):
            yield from _parameters((*path, method), getattr(thing, method))
    formatter = aptl_mcp_common.shell_formatter("bash")
    for method in "quote", "change_folder", "set_variable", "frame":
        yield from _parameters(("python", "a shell formatter", method), getattr(formatter, method))


def _parameters(path, function):
    yield path
    if inspect.iscoroutinefunction(function):
        yield (*path, "is awaited")
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield (*path, f"any {parameter.kind.description} arguments")
            continue
        yield (*path, parameter.name)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield (*path, parameter.name, f"at position {position}")
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield (*path, parameter.name, "by name")
        if parameter.default is parameter.empty:
            yield (*path, parameter.name, REQUIRED)


def _command(path, command):
    yield path
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter) + 1}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        for name in names:
            yield (*path, name)
            yield from ((*path, name, fact) for fact in _facts_of(parameter))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _command((*path, name), command.get_command(context, name))


def _facts_of(parameter):
    yield "takes no value" if getattr(parameter, "is_flag", False) else "takes a value"
    yield from (f"accepts {choice}" for choice in getattr(parameter.type, "choices", ()))
    if parameter.multiple or parameter.nargs == -1:
        yield "repeats"
    if parameter.envvar:
        yield f"reads {parameter.envvar}"
    if parameter.required:
        yield REQUIRED


def _config_keys():
    schema = json.loads(schema_path().read_text(encoding="utf-8"))
    return _schema(("config",), schema, schema["$defs"])


def _schema(path, schema, definitions):
    """Yield the keys, the listed values and the required keys of a JSON Schema, at every depth."""
    yield path
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        # Taking the definition out ends the walk of a schema that refers to itself.
        others = {key: value for key, value in definitions.items() if key != name}
        yield from _schema(path, definitions.get(name), others)
    for value in [schema["const"]] if "const" in schema else schema.get("enum", ()):
        yield (*path, f"accepts {json.dumps(value)}")
    if schema.get("type") == "string" and not schema.keys() & {"const", "enum", "pattern"}:
        yield (*path, ANY_TEXT)
    yield from ((*path, name, REQUIRED) for name in schema.get("required", ()))
    for name, child in schema.get("properties", {}).items():
        yield from _schema((*path, name), child, definitions)
    if path[0] == "tool" and path[3:] == ("body",) and schema.get("properties") == {}:
        # A raw body is listed as an open object, and still accepts a text or a list.
        yield from [(*path, ANY_TEXT), (*path, "*"), (*path, "*", ANY_TEXT)]
    members = [schema.get("items"), schema.get("additionalProperties")]
    for child in [*members, *schema.get("patternProperties", {}).values()]:
        if isinstance(child, dict) and child:
            yield from _schema((*path, "*"), child, definitions)
    for option in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]:
        yield from _schema(path, option, definitions)


if __name__ == "__main__":
    release = Path(aptl_mcp_common.__file__).parents[1]
    with TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(HOME=folder, APTL_STATE_DIR=f"{folder}/state")
        shown = documented(public_surface(), release)
    sys.stdout.writelines(f"{line}\n" for line in sorted(as_lines(shown)))
