"""The language of field maps, and an operator's own maps."""

import json
from pathlib import Path

import pytest

from aptl_mcp_common.errors import UnusableFileError
from aptl_mcp_common.features.exercise.sensors.compiler import compile_reader
from aptl_mcp_common.features.exercise.sensors.conversions import CONVERSIONS
from aptl_mcp_common.features.exercise.sensors.fields import FIELDS, OTHER_FIELDS
from aptl_mcp_common.features.exercise.sensors.formats import shipped_maps
from aptl_mcp_common.features.exercise.sensors.map_files import FieldMap, check_maps, load_maps
from aptl_mcp_common.features.exercise.sensors.shapes import Shape
from support import console
from support.command import aptl, saved
from support.debriefing import WEB2, Lab
from support.pages import BLOCK, examples, page
from support.sensor_records import (
    SECONDS,
    assert_has,
    read,
)
from support.shared_lab import IDLE_API


@pytest.mark.parametrize("name", shipped_maps())
def test_our_maps_are_in_the_operators_language(name):
    FieldMap.model_validate(shipped_maps()[name])
    assert callable(compile_reader(shipped_maps()[name], shipped_maps(), Shape()))


def own(**keys):
    return (
        {"name": "mine", "when": {"at": True}}
        | keys
        | {"fields": {"@timestamp": "at"} | keys.get("fields", {})}
    )


@pytest.mark.parametrize(
    ("pattern", "line", "user"),
    [
        ("for %{user.name} from", "for a from b from c", "a"),
        ("for %{user.name:last} from", "for a from b from c", "a from b"),
        ("%{user.name:word}%( port %{:number}|)", "a port 5", "a"),
        ("%{user.name} %{:ip}", "a 1 b 192.0.2.1", "a 1 b"),
        ('"%{user.name:quoted}"', '"a\\"b" c"', 'a\\"b'),
        ("%(x|(y))%% %{user.name}", "(y)% a.*", "a.*"),
        ("a.c %{user.name}", "abc d", None),
    ],
)
def test_patterns(pattern, line, user):
    assert read({"at": 1768208400, "line": line}, own(then=[{"match": {"line": pattern}}])).user_name == user


def test_a_map_can_read_one_format_inside_another():
    inner = own(fields={"user.name": ["who.nick", "who.name | lower"], "host.name": ["hosts.name", "=x"]})
    outer = {"name": "outer", "at": "body | json", "use": "mine", "fields": {"rule.id": "=by %{$user.name}"}}
    body = {"at": 1768208400500, "who.name": "BOB", "hosts": [{"name": "a"}, {"name": "b"}]}

    event = read({"body": json.dumps(body)}, inner, outer)

    assert_has(event, {"time": SECONDS, "rule_id": "by bob", "host_names": ("a", "b", "x")})
    assert read(body, inner).sensor == "mine"


def test_the_texts_of_a_map_are_never_run():
    code = "'\"\n\\)+__import__('os').abort()#{}"
    field_map = own(
        fields={"user.name": f"={code}", "group.name": code.replace(".", "")}, when={"at": [code, 1768208400]}
    )

    assert read({"at": 1768208400}, field_map).user_name == code


@pytest.mark.parametrize(
    ("field_map", "said"),
    [
        (
            own(fields={"source.ipp": "a"}),
            "fields.source.ipp: there is no field source.ipp. Did you mean source.ip?",
        ),
        (own(fields={"x=1;y": "a"}), "A name of your own begins with _"),
        (own(fields={"message": "$os.system"}), "there is no field os.system"),
        (
            own(then=[{"fields": {"message": "a | rot13"}}]),
            "then.0.fields.message: there is no conversion rot13",
        ),
        (own(fields={"event.kind": "=alarm"}), "should be one of =alert, =event, =metric"),
        (own(feilds={}), "Did you mean fields"),
        (own(use="mine"), "use: should be one of "),
        (own(match={"a": "%{message}%{user.name}"}), "has a placeholder that nothing ends"),
        (own(match={"a": "%(a|b"}), "has a %( without its )"),
        (own(match={"a": "%{message:regex}"}), "should end in one of :ip"),
        (own(name="ecs"), "another map has this name"),
        ({"name": "mine", "fields": {"@timestamp": "at"}}, "when: is missing"),
        ({"name": "mine", "when": {"at": True}}, "sets no @timestamp"),
        ([], "map.json"),
    ],
)
def test_a_faulty_map_is_refused_by_its_key(field_map, said):
    with pytest.raises(UnusableFileError) as raised:
        load_maps([saved(field_map, "map.json")])
    assert said in str(raised.value)


def test_maps_that_multiply_each_other_are_refused():
    maps = [own(name="m0")] + [own(name=f"m{one + 1}", then=[{"use": f"m{one}"}] * 40) for one in range(9)]

    with pytest.raises(UnusableFileError, match="too many parts"):
        check_maps("pack", map(json.dumps, maps))


@pytest.fixture
def zeek():
    """The files of the example in the docs, and an exercise for them."""
    lab = Lab()
    lab.run(100, "curl http://web1/docs")
    lab.run(400, f"ssh bob@{WEB2} true")
    lab.save()
    for _, title, text, _ in BLOCK.findall(page("sensors.md")):
        if title:
            Path(title).write_text(text)


def test_the_example_of_the_docs(zeek):
    (example,) = examples("sensors.md", "console")
    command, _, output = example.removeprefix("$ aptl-mcp ").partition("\n")

    assert output.strip(".\n") in aptl(*command.split()).stdout
    assert "give a field map with --map" in aptl(*command.split()[:-2], code=1).stderr


def test_a_configs_block_names_its_maps(zeek):
    alerts = {"type": "file", "path": "../zeek.json", "maps": ["../zeek-map.json"]}
    Path("configs").mkdir()
    config = saved({"server": {"name": "a", "toolPrefix": "a"}, "alerts": alerts}, "configs/a.json")

    report = json.loads(
        aptl("debrief", "exercise.json", "--record", "record", "--siem", config, "--json").stdout
    )

    assert [one["verdict"] for one in report["actions"]] == ["logged", "detected"]


@pytest.mark.parametrize("command", [("console", "red"), ("serve", "red", "--http", "0", "--console")])
def test_a_server_checks_its_maps_before_it_starts(command):
    assert "map.json: name: " in aptl(*command, "--map", saved({}, "map.json"), code=1).stderr


@pytest.mark.anyio
async def test_the_console_reads_by_a_map(zeek):
    flags = "--state . --exercise exercise.json --alerts zeek.json --map zeek-map.json"
    async with console.command("console", *flags.split()) as client:
        report = json.loads(await client.text("/debrief/download", format="json"))

    assert [one["verdict"] for one in report["actions"]] == ["logged", "detected"]


@pytest.mark.anyio
async def test_the_instructors_tool_reads_by_a_map_with_no_console(zeek, monkeypatch):
    monkeypatch.setenv("APTL_STATE_DIR", str(Path.cwd()))
    token, given = console.add_instructor(), {}
    monkeypatch.setattr("aptl_mcp_common.serving.running.run_server", lambda _, **keys: given.update(keys))
    flags = "--access-file access.json --exercise exercise.json --alerts zeek.json --map zeek-map.json"
    aptl("serve", "red", "--http", "0", *flags.split())
    async with console.served_console(IDLE_API, exercise=given["exercise"]) as served:
        teacher = served.front_end.gate.authenticator.identify(token.encode())
        reply = await served.front_end.runtime.dispatcher.call(
            "instructor_debrief", {"part": "actions"}, teacher
        )

    assert [one["verdict"] for one in json.loads(reply.text)["actions"]] == ["logged", "detected"]


def test_the_docs_list_every_field_and_conversion():
    assert [
        one for one in [*FIELDS, *OTHER_FIELDS, *CONVERSIONS] if f"`{one}`" not in page("sensors.md")
    ] == []
