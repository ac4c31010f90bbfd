"""Rewrites a Swagger 2 operation as OpenAPI 3. Its schemas need no change, since references are followed."""

from dataclasses import replace

from aptl_mcp_common.config.queries import FORM, MULTIPART

from .spec import Node, Operation, Spec, as_list, as_object

_STYLES = {"csv": "form", "multi": "form", "ssv": "spaceDelimited", "pipes": "pipeDelimited"}
_NOT_OF_THE_SCHEMA = ("name", "in", "required", "allowEmptyValue", "collectionFormat")


def as_openapi3(spec: Spec, operation: Operation) -> Operation:
    """Return the operation with its parameters, body and responses in the form of OpenAPI 3."""
    parameters = list(spec.parameters_of(operation).values())
    consumes, produces = (
        [str(kind) for kind in as_list(operation.node.get(key, spec.document.get(key)))]
        for key in ("consumes", "produces")
    )
    node = operation.node | {
        "parameters": [_parameter(one) for one in parameters if one.get("in") not in ("body", "formData")],
        "responses": {"200": {"content": {kind: {} for kind in produces}}},
    }
    if body := next((one for one in parameters if one.get("in") == "body"), None):
        # A spec may list form types for all its operations, but they apply only to `formData`.
        kinds = [kind for kind in consumes if kind not in (FORM, MULTIPART)] or ["application/json"]
        node["requestBody"] = body | {"content": {kind: {"schema": body.get("schema")} for kind in kinds}}
    elif fields := [_parameter(one) for one in parameters if one.get("in") == "formData"]:
        node["requestBody"] = _form_body({str(one.get("name")): one for one in fields}, consumes)
    return replace(operation, node=node, path_item={})


def _parameter(parameter: Node) -> Node:
    schema = {key: value for key, value in parameter.items() if key not in _NOT_OF_THE_SCHEMA}
    if schema.get("type") == "file":
        schema |= {"type": "string", "format": "binary"}
    listing = str(parameter.get("collectionFormat", "csv"))
    style = _STYLES.get(listing, listing)
    if parameter.get("in") in ("path", "header") and listing == "csv":
        style = "simple"
    return parameter | {"schema": schema, "style": style, "explode": listing == "multi"}


def _form_body(fields: dict[str, Node], consumes: list[str]) -> Node:
    schemas = {name: as_object(one["schema"]) for name, one in fields.items()}
    required = [name for name, one in fields.items() if one.get("required") is True]
    has_file = any(schema.get("format") == "binary" for schema in schemas.values())
    kind = MULTIPART if has_file or (MULTIPART in consumes and FORM not in consumes) else FORM
    schema = {"type": "object", "properties": schemas, "required": required}
    return {"required": bool(required), "content": {kind: {"schema": schema, "encoding": fields}}}
