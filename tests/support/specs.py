"""Checks requests against the vendors' own OpenAPI files."""

from functools import cache

import yaml
from jsonschema import Draft202012Validator
from jsonschema_path import SchemaPath
from openapi_core import Config, OpenAPI
from openapi_core.templating.paths.finders import APICallPathFinder
from openapi_core.testing import MockRequest
from werkzeug.datastructures import MultiDict

from .outside import shared_file

_FILES = {"wazuh": "wazuh/spec.yaml", "misp": "misp/openapi.yaml", "thehive": "thehive/openapi.yaml"}
_HOST = "https://vendor.invalid"


class Spec:
    """A vendor's OpenAPI file."""

    def __init__(self, document):
        self.document = document
        self._root = SchemaPath.from_dict(document)
        self._api = OpenAPI(self._root, config=Config(spec_validator_cls=None))

    def check(self, received):
        """Return the operation that a request matches. Raise if the spec does not allow the request."""
        request = MockRequest(
            _HOST,
            received.method,
            received.path,
            args=MultiDict(received.query),
            headers={name.title(): value for name, value in received.headers.items()},
            data=received.body or None,
            content_type=received.headers.get("content-type", "application/json"),
        )
        self._api.validate_request(request)
        operation = APICallPathFinder(self._root).find(request.method, _HOST + received.path).operation
        declared = {one["name"] for one in operation / "parameters"} if "parameters" in operation else set()
        assert {name for name, _ in received.query} <= declared, "an unknown query parameter"
        return operation

    def check_value(self, name, value):
        whole = {"$ref": f"#/components/schemas/{name}", "components": self.document["components"]}
        Draft202012Validator(whole).validate(value)

    def schema(self, name):
        return self.document["components"]["schemas"][name]


@cache
def spec_of(vendor):
    document = yaml.load(shared_file(f"data/soc/{_FILES[vendor]}").read_bytes(), yaml.CSafeLoader)
    document["servers"] = [{"url": _HOST}]
    if vendor == "thehive":
        # Every query step also matches the generic step, so the published `oneOf` rejects every query.
        steps = document["components"]["schemas"]["InputQueryNamedOperation"]
        steps["anyOf"] = steps.pop("oneOf")
        del steps["discriminator"]
    return Spec(document)
