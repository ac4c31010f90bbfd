"""Lists the public surface of the installed aptl-mcp, one fact a line.

A line is a path such as `tool > red > kali_run_command > command`. A path that ends in `is required`
is a demand on the user; every other path is something that the user may rely on.

To store a release's list, run this file with that release installed:
`python tests/support/surface.py > tests/released/COMMIT/surface.txt`.
"""

import asyncio
import inspect
import json
import sys

import click
from mcp import Client

import aptl_mcp_common
from aptl_mcp_common.cli import main
from aptl_mcp_common.config.shipped import schema_path, shipped_configs

SEPARATOR = " > "
REQUIRED = "is required"
ANY_TEXT = "accepts any text"

# docs/library.md names these methods as public. The constructors of the other classes are public too.
PUBLIC_METHODS = {
    "SSHConnectionManager": ["run", "open_session", "session", "sessions", "close", "__aenter__"],
    "PersistentSession": ["run", "close"],
    "HTTPClient": ["request", "download", "close", "__aenter__"],
    "ServerClient": ["request"],
}
NOT_BUILT_BY_USERS = {"PersistentSession", "ServerClient"}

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


async def public_surface():
    paths = [*_python(), *_command(("command", "aptl-mcp"), main), *_config_keys()]
    for name, config in {**{name: name for name in shipped_configs()}, **OTHER_CONFIGS}.items():
        async with Client(aptl_mcp_common.create_mcp_server(config, record=False)) as client:
            for tool in (await client.list_tools()).tools:
                paths += _schema(("tool", name, tool.name), tool.input_schema, {})
                if tool.annotations.read_only_hint:  # a read-only caller would lose it otherwise
                    paths.append(("tool", name, tool.name, "only reads"))
    return {SEPARATOR.join(path) for path in paths}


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
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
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
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command((*path, name), subcommand)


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
        yield (*path, "*")  # a raw body is listed as an open object, and still accepts a list
    members = [schema.get("items"), schema.get("additionalProperties")]
    for child in [*members, *schema.get("patternProperties", {}).values()]:
        if isinstance(child, dict) and child:
            yield from _schema((*path, "*"), child, definitions)
    for option in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]:
        yield from _schema(path, option, definitions)


if __name__ == "__main__":
    sys.stdout.writelines(f"{line}\n" for line in sorted(asyncio.run(public_surface())))
