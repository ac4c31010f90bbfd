import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from aptl_mcp_common.config.loading import load_config
from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.features.authoring.openapi.files import Allowance, read_document
from support.command import aptl, aptl_json, saved
from support.outside import shared_file

SPECS = {"misp": "misp/openapi.yaml", "thehive": "thehive/openapi.yaml", "wazuh": "wazuh/spec.yaml"}
TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def real_spec(name):
    return shared_file(f"data/soc/{SPECS[name]}")


def spec_with(operation, path="/things", method="post", **rest):
    return {"openapi": "3.0.3", "paths": {path: {method: {"operationId": "act", **operation}}}, **rest}


def json_body(schema):
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def imported(spec, *flags, code=0):
    return aptl(
        "new", "it", "--from-openapi", saved(spec, "spec.yaml"), "--operation", "act", *flags, code=code
    )


def arguments_of(spec):
    imported(spec)
    return json.loads(Path("it.json").read_text())["queries"]["act"]["arguments"]


@pytest.mark.parametrize(("name", "expressed"), [("misp", 148), ("thehive", 278), ("wazuh", 175)])
def test_each_operation_of_a_real_spec_becomes_a_tool_or_is_named(name, expressed):
    listed = aptl_json("new", name, "--from-openapi", real_spec(name))
    assert not list(Path().iterdir())

    result = aptl(
        "new", name, "--from-openapi", real_spec(name), "--operation", *(one["id"] for one in listed)
    )

    entries = Catalog([load_config(f"{name}.json")]).entries
    assert (len(entries), result.stdout.count(" was skipped because ")) == (
        expressed,
        len(listed) - expressed,
    )
    assert "$ref" not in Path(f"{name}.json").read_text()
    for entry in list(entries.values())[::10]:
        jsonschema.Draft202012Validator.check_schema(entry.arguments.schema)


def test_a_server_from_misps_spec_passes_check_doctor_and_call(serve_https):
    service = serve_https({"response": {"Attribute": []}})
    chosen = ["--operation", "getEventById", "restSearchAttributes", "--read-only"]
    aptl("new", "misp", "--from-openapi", real_spec("misp"), *chosen, "--output", "lab/intel.json")
    Path(".env").write_text(f"MISP_URL={service.url}\nMISP_API_KEY=k3y-k3y\nMISP_CA_CERT={service.ca_file}")

    aptl("check", "lab/intel.json")
    aptl("doctor", "lab/intel.json")
    aptl("call", "lab/intel.json", "get_event_by_id", "eventId=12")
    assert (service.last.target, service.last.headers["authorization"]) == ("/events/view/12", "k3y-k3y")
    aptl(
        "call",
        "lab/intel.json",
        "rest_search_attributes",
        "value=203.0.113.7",
        "limit=5",
        "returnFormat=json",
    )
    assert service.last.json == {"limit": 5, "value": "203.0.113.7", "returnFormat": "json"}


def test_a_tag_chooses_its_operations_and_a_dotted_id_has_a_short_form():
    aptl("new", "w", "--from-openapi", real_spec("wazuh"), "--tag", "logtest", "--operation", "get_agents")

    config = load_config("w.json")
    assert list(config.queries) == ["get_agents", "run_logtest_tool", "end_logtest_session"]
    assert (config.api.auth.type, config.queries["get_agents"].read_only) == ("bearer", False)


def test_each_parameter_goes_where_and_how_the_spec_says(serve_https):
    service = serve_https()
    parameters = [
        {"in": "path", "name": "id", "schema": TEXT},
        {"in": "query", "name": "id", "schema": TEXT},
        {"in": "query", "name": "tag[]", "schema": TEXTS},
        {"in": "query", "name": "fields", "explode": False, "schema": TEXTS},
        {"in": "query", "name": "page", "schema": {"type": "integer", "default": 1}},
        {"in": "query", "name": "where", "content": {"application/json": {"schema": {"type": "object"}}}},
    ]
    body = json_body({"allOf": [{"properties": {"id": TEXT}}, {"properties": {"on": {"type": "boolean"}}}]})
    spec = spec_with(
        {"parameters": parameters, **body}, "/things/{id}", servers=[{"url": "https://x.invalid/v2"}]
    )
    imported(spec, "--url", service.url, "--ca-cert", service.ca_file)

    given = [
        "path_id=a/b",
        "id=q",
        'tag=["x","y"]',
        'fields=["m","n"]',
        'where={"a":1}',
        "id_2=b",
        "on=false",
    ]
    aptl("call", "it.json", "act", *given)

    assert service.last.path == "/v2/things/a%2Fb"
    assert service.last.query == [
        ("id", "q"),
        ("tag[]", "x"),
        ("tag[]", "y"),
        ("fields", "m,n"),
        ("where", '{"a":1}'),
    ]
    assert service.last.json == {"id": "b", "on": False}


def test_a_cycle_is_cut_and_named():
    node = {"$ref": "#/components/schemas/Node"}
    schemas = {"Node": {"properties": {"name": TEXT, "id": {**TEXT, "readOnly": True}, "parent": node}}}

    result = imported(spec_with(json_body(node), components={"schemas": schemas}))

    query = json.loads(Path("it.json").read_text())["queries"]["act"]
    assert query["arguments"] == {"name": TEXT, "parent": {"type": "object"}}
    assert "act: body.parent refers to itself" in result.stdout


def test_yaml_merges_keys_as_its_library_does():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: !!str 2}\nc: {x: 3.5, <<: [*a, *b]}\nd: {<<: *b, e: '~'}"

    assert read_document(Path(saved(text.encode(), "spec.yaml")), Allowance()) == yaml.safe_load(text)


def test_yaml_is_typed_as_openapi_asks():
    spec = b"""
openapi: 3.0.0
paths:
  /things:
    get:
      operationId: act
      parameters:
        - {in: query, name: on, schema: {type: string, enum: [yes, no, 010, 2025-01-31, 7]}}
        - {in: query, name: n, schema: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1e3}}
      responses: {200: {description: fine}}
"""

    assert arguments_of(spec) == {
        "on": {"type": "string", "enum": ["yes", "no", "010", "2025-01-31", "7"]},
        "n": {"type": "number", "maximum": 1000, "exclusiveMinimum": 0},
    }


def test_a_spec_cannot_read_the_operators_variables(monkeypatch):
    monkeypatch.setenv("PRIVATE", "hunter2")
    imported(
        spec_with(
            {"summary": "Uses ${PRIVATE}"}, info={"title": "${PRIVATE}"}, servers=[{"url": "/${PRIVATE}"}]
        )
    )
    monkeypatch.setenv("IT_URL", "https://it.invalid")

    config = load_config("it.json")

    assert config.queries["act"].description == "Uses ${PRIVATE}."
    assert "hunter2" not in repr(config)


def aliases(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            spec_with({"requestBody": {"content": {"multipart/mixed": {}}}}),
            "its body is multipart/mixed",
        ),
        (spec_with(json_body({"$ref": "other.yaml#/A"})), "other.yaml, which is not in the spec's folder"),
        (spec_with(json_body({"$ref": "%2e%2e/other.yaml"})), "outside the spec's folder"),
        (spec_with(json_body({"$ref": "https://x.invalid/a.yaml"})), "refers to a URL"),
        (spec_with(json_body({"$ref": "#/gone"})), "refers to #/gone, which is not in the file"),
        *(
            (spec_with(json_body({"$ref": pointer}), a=[1]), "which is not in the file")
            for pointer in ("#a", "#a/0", "#/a/b", "#/a/0/b", "#/a/1")
        ),
        (spec_with(json_body({"$ref": "#/a"}), a={"$ref": "#/a"}), "references form a cycle"),
        (spec_with({}, method="head"), "cannot use the method HEAD"),
        (spec_with({}, path="//elsewhere.invalid/"), "does not start with one slash"),
        (spec_with({"operationId": "acts"}), "There is no operation act. Did you mean acts?"),
        ({"swagger": "1.2"}, "is not OpenAPI 3 or Swagger 2"),
        ("a: é\npaths:\n\t/a: 1".encode(), "line 3: indent with spaces"),
        (b"<html>", "is not OpenAPI 3"),
        (b"openapi: 3.0.0\npaths: [\n", "line 3"),
        (b"a: " + b"[" * 70 + b"]" * 70, "nested more than 64"),
        (b"a: &a [*a]", "line 1: the alias *a comes before the end of its anchor"),
        (b"a: !include b.yaml", "the tag !include is not known"),
        (b"a: 1\n---\nb: 2", "several YAML documents"),
        (b"a: {<<: 1}", "is not given a mapping"),
        (b'{"a":' * 100_000, "nested more than 64"),
        (aliases(12).encode(), "more than 2,000,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]".encode(), "more than 33,554,432 characters"),
        (
            "".join(f"a{n}: &a{n} [{f'*a{n - 1}' * bool(n)}]\n" for n in range(99)).encode(),
            "nested more than 64",
        ),
        (b'{"a": [' + b"[]," * 1_000_000 + b"0]}", "more than 2,000,000 values"),
        (
            spec_with(
                json_body({"properties": {f"p{n}": {"$ref": "#/a"} for n in range(4000)}}),
                a={"enum": ["x" * 500_000]},
            ),
            "once its references are expanded",
        ),
        (
            spec_with(
                {},
                servers=[
                    {"url": "/{0}", "variables": {str(n): {"default": f"{{{n + 1}}}" * 9} for n in range(30)}}
                ],
            ),
            "server URL is longer",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_expressed_is_named_and_nothing_is_written(spec, message):
    assert message in imported(spec, code=1).stderr
    assert not Path("it.json").exists()


def test_a_bound_written_as_text_holds_and_a_rule_that_cannot_is_named():
    properties = {
        "size": {"type": "integer", "minimum": "1", "maximum": "500", "exclusiveMaximum": "true"},
        "tags": {**TEXTS, "maxItems": 3.0, "uniqueItems": True},
        "name": {**TEXT, "maxLength": "long", "pattern": r"\p{L}+"},
    }

    printed = imported(spec_with(json_body({"properties": properties}))).stdout

    assert json.loads(Path("it.json").read_text())["queries"]["act"]["arguments"] == {
        "size": {"type": "integer", "minimum": 1, "exclusiveMaximum": 500},
        "tags": {**TEXTS, "maxItems": 3, "uniqueItems": True},
        "name": TEXT,
    }
    assert [line for line in printed.splitlines() if "rule" in line] == [
        "act: body.name has rules that only the service will check (maxLength, pattern)."
    ]


def test_ids_may_be_listed_with_commas():
    spec = {"openapi": "3.0.3", "paths": {f"/{name}": {"get": {"operationId": name}} for name in "abcd"}}

    aptl("new", "it", "--from-openapi", saved(spec), "--operation", "a,b,", "c")

    assert list(load_config("it.json").queries) == ["a", "b", "c"]


def test_a_url_is_not_taken_for_a_file():
    assert "Download" in aptl("new", "it", "--from-openapi", "https://siem.invalid/api.json", code=2).stderr


def test_references_to_other_files_are_relative_to_the_file_that_holds_them():
    body = json_body({"$ref": "../schemas/thing one.json#/Thing"})
    thing = {"properties": {"name": {"$ref": "#/Name"}, "parent": {"$ref": "./thing%20one.json#/Thing"}}}
    saved({"Thing": thing, "Name": TEXT}, "schemas/thing one.json")
    saved({"post": {"operationId": "act", **body}}, "paths/things.json")

    spec = {"openapi": "3.1.0", "paths": {"/things": {"$ref": "paths/things.json"}}, "Name": TEXTS}

    assert arguments_of(spec) == {"name": TEXT, "parent": {"type": "object"}}


def test_a_reference_may_have_escapes_and_pass_through_a_list_or_a_number_as_a_key():
    spec = b"""
    openapi: 3.0.0
    paths:
      /things: {post: {operationId: act, parameters: [$ref: "#/a~1%7Bb%7D%2541/200/1"]}}
    a/{b}%41: {200: [null, {in: query, name: id, schema: {type: integer}}]}
    """

    assert arguments_of(spec) == {"id": {"type": "integer"}}


def test_a_parameter_may_be_defined_as_a_list_of_one():
    listed = [{"in": "path", "name": "id", "schema": {"type": "integer"}}]

    spec = spec_with({"parameters": [{"$ref": "#/Id"}]}, "/things/{id}", Id=listed)

    assert arguments_of(spec) == {"id": {"type": "integer"}}


def test_a_link_cannot_lead_out_of_the_specs_folder():
    spec = saved(spec_with(json_body({"$ref": "link.json"})), "api/spec.json")
    Path("api/link.json").symlink_to(saved({"properties": {"private": TEXT}}, "private.json").absolute())

    result = aptl("new", "it", "--from-openapi", spec, "--operation", "act", code=1)

    assert "outside the spec's folder" in result.stderr


@pytest.mark.parametrize("method", ["delete", "put", "patch"])
def test_a_method_that_changes_things_is_never_marked_read_only(method):
    assert f"{method.upper()} /things" in imported(spec_with({}, method=method), "--read-only", code=1).stderr
    assert not Path("it.json").exists()
    assert "warning: a POST" in imported(spec_with({}), "--read-only").stdout


def test_operations_are_added_to_a_config_whose_own_queries_are_kept():
    paths = {"/a/{id}": {"get": {"operationId": "act"}}, "/b": {"get": {"operationId": "Act"}}}
    imported({"openapi": "3.0.3", "paths": paths}, "--auth", "bearer")
    before = json.loads(Path("it.json").read_text())
    before["queries"]["act"]["description"] = "Edited by ${USER:-hand}."
    saved(before, "it.json")

    assert "--add" in imported({"openapi": "3.0.3", "paths": paths}, code=1).stderr
    printed = imported({"openapi": "3.0.3", "paths": paths}, "--operation", "Act", "--add").stdout

    after = json.loads(Path("it.json").read_text())
    assert after["queries"].pop("act_2")["url"] == "/b"
    assert after == before
    assert "GET /a/{id} is already there as act" in printed


SCHEMES = {
    "Password": {"type": "http", "scheme": "basic"},
    "InQuery": {"type": "apiKey", "in": "query", "name": "token"},
    "InHeader": {"type": "apiKey", "in": "header", "name": "Authorization", "description": "Prefix: token."},
    "Session": {"type": "apiKey", "in": "cookie", "name": "sid"},
}
SEVERAL = spec_with({}, components={"securitySchemes": SCHEMES}, security=[{name: []} for name in SCHEMES])


@pytest.mark.parametrize(
    ("flags", "header", "sent", "note"),
    [
        ([], "authorization", "Basic bWU6cHc=", "--scheme chooses another: InHeader, Session."),
        (["--scheme", "InHeader"], "authorization", "k3y", "Prefix: token. Put that text"),
        (["--scheme", "inheader", "--prefix", "token "], "authorization", "token k3y", "Set IT_API_KEY"),
        (["--scheme", "Session"], "cookie", "sid=k3y", "Set IT_API_KEY"),
    ],
)
def test_flags_choose_the_scheme_and_the_prefix(serve_https, flags, header, sent, note):
    service = serve_https()
    printed = imported(SEVERAL, "--url", service.url, "--ca-cert", service.ca_file, *flags).stdout
    Path(".env").write_text("IT_USERNAME=me\nIT_PASSWORD=pw\nIT_API_KEY=k3y")

    aptl("call", "it.json", "act")

    assert service.last.headers[header] == sent
    assert note in printed


@pytest.mark.parametrize(
    ("name", "message"), [("InHeadr", "Did you mean InHeader?"), ("InQuery", "not supported")]
)
def test_a_scheme_that_cannot_be_used_is_refused(name, message):
    assert message in imported(SEVERAL, "--scheme", name, code=1).stderr


def test_a_second_scheme_that_is_needed_too_is_named():
    printed = imported(SEVERAL | {"security": [{"Password": [], "Session": []}]}).stdout

    assert "also needs Session" in printed


def test_a_spec_with_wazuhs_login_points_to_that_auth_type():
    spec = spec_with({}, "/security/user/authenticate")

    assert "--auth wazuh-jwt" in imported(spec).stdout
    assert "wazuh-jwt" not in imported(spec, "--auth", "wazuh-jwt", "--output", "other.json").stdout


def test_a_pattern_for_a_file_is_named():
    schema = {"properties": {"scan": {**TEXT, "format": "binary", "pattern": "xml$"}}}

    result = imported(spec_with({"requestBody": {"content": {"multipart/form-data": {"schema": schema}}}}))

    assert "its file scan has a pattern that only the service will check" in result.stdout
