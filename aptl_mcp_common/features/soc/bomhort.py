"""The BOMHort tools that cannot be queries, because they send two requests or choose between routes."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from aptl_mcp_common.api.client import ServerClient
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.http.responses import next_step
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.validation.schemas import PATTERN_HINT

Arguments = Mapping[str, Any]

_SEVERITIES = ("CRITICAL", "HIGH", "MEDIUM", "LOW", "UNKNOWN")
_NOT_FOUND = "list_projects gives the names of projects, and get_project the ids of their SBOMs."
_TOO_OLD = (
    "This BOMHort is too old to read one project: 0.6.1 and 0.7.0 lack the route. The operator must upgrade "
    "it to a version after 0.7.0. Until then, use list_projects and search_packages."
)

_PATHS_OF = {
    "get_project": ["/projects/{name}", "/projects/{name}/sboms"],
    "list_vulnerabilities": ["/vulnerabilities", "/projects/{name}/vulnerabilities"],
    "get_sbom": ["/sboms/{id}/detail", "/sboms/{id}/vulnerabilities"],
}
_PROJECT_DESCRIPTION = (
    "Read a project, with its counts by severity and its versions. Each pair of vuln_id and purl counts "
    "once, so the counts are not the sum of its SBOMs' counts."
)
_FINDINGS_DESCRIPTION = (
    "List the findings of one or all projects. vuln_id is often a GHSA, GO or PYSEC id, with the CVE in "
    "cve_id or aliases."
)
_GET_PROJECT = {
    "properties": {
        "name": {"type": "string", "minLength": 1, "description": "A name from list_projects."},
        "max_versions": {
            "type": "integer",
            "minimum": 0,
            "maximum": 500,
            "default": 10,
            "description": "Most versions to list.",
        },
    },
    "required": ["name"],
}
_LIST_VULNERABILITIES = {
    "properties": {
        "project": {"type": "string"},
        "severity": {"type": "string", "description": f"One of {', '.join(_SEVERITIES)}. Needs project."},
        "scope": {
            "enum": ["root", "direct", "transitive", "unknown"],
            "description": "How the package is depended on. BOMHort 0.6.1 ignores it.",
        },
        "page": {"type": "integer", "minimum": 1, "default": 1, "description": "Page number, from 1."},
        "page_size": {
            "type": "integer",
            "minimum": 1,
            "maximum": 500,
            "default": 25,
            "description": "Items on a page.",
        },
    }
}
_GET_SBOM = {
    "properties": {
        "sbom_id": {
            "type": "string",
            "description": "A UUID from get_project or search_packages.",
            "pattern": "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
            PATTERN_HINT: "an sbom_id from get_project, such as 0f8fad5b-d9cb-469f-a165-70867728950e",
        },
        "include_vulnerabilities": {"type": "boolean", "default": False},
    },
    "required": ["sbom_id"],
}


def tools(client: ServerClient) -> list[Tool]:
    """Return the tools `get_project`, `list_vulnerabilities` and `get_sbom`."""

    async def get(path: str, **params: Any) -> Any:
        try:
            response = await client.request("GET", path, params=params, read_only=True)
        except ToolError as error:
            if error.details.get("status") != HTTPStatus.NOT_FOUND:
                raise
            # BOMHort answers in JSON when a route finds nothing, and in plain text when it has no such route.
            has_route = isinstance(error.details.get("data"), dict) or not path.startswith("/projects/")
            failure = str(error).removesuffix(next_step(HTTPStatus.NOT_FOUND))
            raise ToolError(failure + (_NOT_FOUND if has_route else _TOO_OLD), **error.details) from None
        if not response.text.strip():
            raise _unexpected_response()
        return response.data

    async def get_project(arguments: Arguments, context: CallContext) -> Reply:
        name, max_versions = arguments["name"], arguments["max_versions"]
        project = _expect_object_with("project_name", await get("/projects/{name}", name=name))
        versions, total = [], project.get("sbom_count")
        if max_versions:
            page = _expect_object_with(
                "total", await get("/projects/{name}/sboms", name=name, page=1, page_size=max_versions)
            )
            versions, total = _items_of(page), page["total"]
        return {"project": project, "versions": versions, "total_versions": total}

    async def list_vulnerabilities(arguments: Arguments, context: CallContext) -> Reply:
        project, severity = (
            arguments.get("project", "").strip(),
            arguments.get("severity", "").strip().upper(),
        )
        paging = {"page": arguments["page"], "page_size": arguments["page_size"]}
        start = (arguments["page"] - 1) * arguments["page_size"]
        if severity and severity not in _SEVERITIES:
            raise ToolError(f"Invalid arguments. severity is one of {', '.join(_SEVERITIES)}.")
        if severity and not project:
            raise ToolError(
                "severity needs project, as BOMHort cannot filter by it. Add one from list_projects."
            )
        if not project:
            page = _expect_object_with(
                "total", await get("/vulnerabilities", scope=arguments.get("scope"), **paging)
            )
            return {"total": page["total"], **paging, "vulnerabilities": _items_of(page, start)}
        findings = _expect_list(
            await get("/projects/{name}/vulnerabilities", name=project, scope=arguments.get("scope"))
        )
        findings = [one for one in findings if severity in ("", (one.get("severity") or "UNKNOWN").upper())]
        shown = findings[start : start + arguments["page_size"]]
        return {"project": project, "total": len(findings), **paging, "vulnerabilities": shown}

    async def get_sbom(arguments: Arguments, context: CallContext) -> Reply:
        sbom_id = arguments["sbom_id"]
        sbom = _expect_object_with("sbom_id", await get("/sboms/{id}/detail", id=sbom_id))
        if not arguments["include_vulnerabilities"]:
            return {"sbom": sbom}
        return {
            "sbom": sbom,
            "vulnerabilities": _expect_list(await get("/sboms/{id}/vulnerabilities", id=sbom_id)),
        }

    return [
        Tool(
            handler.__name__,
            description,
            handler,
            arguments=arguments,
            read_only=True,
            sends=[f"GET {path}" for path in _PATHS_OF[handler.__name__]],
        )
        for handler, description, arguments in (
            (get_project, _PROJECT_DESCRIPTION, _GET_PROJECT),
            (list_vulnerabilities, _FINDINGS_DESCRIPTION, _LIST_VULNERABILITIES),
            (get_sbom, "Read one SBOM, which is one version of a project.", _GET_SBOM),
        )
    ]


def _expect_object_with(key: str, data: Any) -> dict[str, Any]:
    if not isinstance(data, dict) or key not in data:
        raise _unexpected_response()
    return data


def _items_of(page: dict[str, Any], skipped: int = 0) -> list[dict[str, Any]]:
    items, total = _expect_list(page.get("data")), page["total"]
    if not isinstance(total, int) or (total > skipped and not items):
        raise _unexpected_response()
    return items


def _expect_list(data: Any) -> list[dict[str, Any]]:
    if data is None:  # Go encodes an empty list as null
        return []
    if not isinstance(data, list) or not all(isinstance(one, dict) for one in data):
        raise _unexpected_response()
    return data


def _unexpected_response() -> ToolError:
    return ToolError(
        "The reply does not look like it came from BOMHort. Check that the URL points at its API, not its UI."
    )
