"""The requests of imported tools, as a service receives them."""

import email
import email.policy
from contextlib import asynccontextmanager

import pytest

from support.agent import agent_for
from support.command import aptl, saved
from support.https import https_service

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def openapi(schema, kind="application/json", **request):
    operation = {"operationId": "act", "requestBody": {"content": {kind: {"schema": schema}}, **request}}
    return {"openapi": "3.0.3", "paths": {"/things": {"patch": operation}}}


def swagger(*parameters, **rest):
    operation = {"operationId": "act", "parameters": list(parameters)}
    return {"swagger": "2.0", "basePath": "/v1", "paths": {"/things": {"post": operation}}, **rest}


@asynccontextmanager
async def serving(spec):
    async with https_service({}) as service:
        address = ["--url", service.url, "--ca-cert", service.ca_file]
        aptl("new", "it", "--from-openapi", saved(spec, "spec.json"), "--operation", "act", *address)
        async with agent_for("it.json") as agent:
            yield agent, service


@pytest.mark.parametrize(
    "nullable",
    [
        {**TEXT, "nullable": True},
        {**TEXT, "x-nullable": True},
        {"type": ["string", "null"]},
        {"anyOf": [TEXT, {"type": "null"}]},
        {"oneOf": [{**TEXT, "enum": ["a"]}, {"enum": [""]}, {"enum": [None]}]},
        {"allOf": [{**TEXT, "enum": ["a"]}], "nullable": True},
    ],
)
async def test_an_empty_value_clears_its_field(nullable):
    fields = {
        "owner": nullable,
        "tags": TEXTS,
        "note": TEXT,
        "title": TEXT,
        "more": {"properties": {"a": nullable}},
    }
    cleared = {"owner": None, "tags": [], "note": "", "more": {"a": None}}

    async with serving(openapi({"properties": fields})) as (agent, service):
        await agent.ok("act", **cleared)
        assert service.last.json == cleared
        assert "title" in (await agent.fails("act", title=None))["error"]
        assert "x-keeps-null" not in str(await agent.tools())
    assert len(service.requests) == 1


async def test_an_optional_body_is_whole_or_not_sent():
    async with serving(openapi({"properties": {"name": TEXT, "note": TEXT}, "required": ["name"]})) as (
        agent,
        service,
    ):
        assert "name is required" in (await agent.fails("act", note="n"))["error"]
        await agent.ok("act")
        await agent.ok("act", name="a")

    assert [request.body for request in service.requests] == [b"", b'{"name":"a"}']


@pytest.mark.parametrize(
    ("kind", "schema", "arguments", "sent"),
    [
        ("application/merge-patch+json", {"properties": {"a": TEXT}}, {"a": "b"}, b'{"a":"b"}'),
        ("application/xml", {"type": "object"}, {"body": "<a/>"}, b"<a/>"),
        (
            "application/x-www-form-urlencoded",
            {"properties": {"a": TEXT, "on": {"type": "boolean"}, "tag": TEXTS}},
            {"a": "x&y=é", "on": False, "tag": ["1", "2"]},
            b"a=x%26y%3D%C3%A9&on=false&tag=1&tag=2",
        ),
    ],
)
async def test_a_body_has_the_specs_media_type(kind, schema, arguments, sent):
    async with serving(openapi(schema, kind)) as (agent, service):
        await agent.ok("act", **arguments)

    assert (service.last.headers["content-type"], service.last.body) == (kind, sent)


async def test_a_swagger_operation_sends_its_lists_and_its_body():
    spec = swagger(
        {"$ref": "#/parameters/ids"},
        {"in": "query", "name": "tag", "collectionFormat": "multi", **TEXTS},
        {"in": "body", "name": "thing", "required": True, "schema": {"$ref": "#/definitions/Thing"}},
        definitions={"Thing": {"properties": {"name": TEXT}, "required": ["name"]}},
    ) | {"parameters": {"ids": {"in": "query", "name": "ids", **TEXTS}}}

    async with serving(spec) as (agent, service):
        await agent.ok("act", ids=["1", "2"], tag=["a", "b"], name="n")
        await agent.fails("act")

    assert (service.last.target, service.last.json) == ("/v1/things?ids=1,2&tag=a&tag=b", {"name": "n"})


async def test_a_swagger_form_with_a_file_is_multipart():
    spec = swagger(
        {"in": "formData", "name": "report", "type": "file"}, {"in": "formData", "name": "note", **TEXT}
    )

    def parts(request):
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        message = email.message_from_bytes(head + request.body, policy=email.policy.HTTP)
        return [(part.get_filename(), part.get_payload(decode=True)) for part in message.iter_parts()]

    async with serving(spec) as (agent, service):
        await agent.ok("act", report="é\r\n--", report_name="scan.xml", note="n")
        await agent.ok("act", note="n")

    assert list(map(parts, service.requests)) == [
        [("scan.xml", "é\r\n--".encode()), (None, b"n")],
        [(None, b"n")],
    ]


@pytest.mark.parametrize("version", [2, 3])
async def test_a_required_header_is_an_argument_unless_it_is_a_credential(version):
    schemas = {
        "X-Kind": TEXT,
        "X-Count": {"type": "integer"},
        "X-Ids": TEXTS,
        "X-Api-Key": TEXT,
        "Host": TEXT,
    }
    headers = [
        {"in": "header", "name": name, "required": True, **(one if version == 2 else {"schema": one})}
        for name, one in schemas.items()
    ]
    spec = swagger(*headers) if version == 2 else openapi({"properties": {"a": TEXT}, "required": ["a"]})
    if version == 3:
        spec["paths"]["/things"]["parameters"] = headers
    given = {"X-Kind": "full", "X-Count": 2, "X-Ids": ["a", "b"]}

    async with serving(spec) as (agent, service):
        assert (await agent.tools())["act"].input_schema["required"] == list(given)
        assert "line break" in (await agent.fails("act", **given | {"X-Kind": "a\r\nb"}))["error"]
        await agent.ok("act", **given)

    (request,) = service.requests
    assert [request.headers[name.lower()] for name in given] == ["full", "2", "a,b"]
