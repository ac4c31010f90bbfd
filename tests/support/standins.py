"""Stand-ins for the services that cannot run here. Those with a spec check each request against it."""

import json
import re
from base64 import b64encode
from dataclasses import replace
from uuid import UUID
from xml.etree import ElementTree

from .https import Answer, TokenIssuer
from .specs import spec_of

KEY = "api-key-canary"


def route(method, pattern):
    def mark(handler):
        handler.route = method, re.compile(pattern)
        return handler

    return mark


class StandIn:
    """A fake service. `mistakes` collects each request that the real service would not understand."""

    vendor = None
    authorization = f"Bearer {KEY}"
    not_in_spec = ()

    def __init__(self):
        self.mistakes = []
        self.next_answer = None
        self.spec = self.vendor and spec_of(self.vendor)

    def __call__(self, request):
        try:
            in_spec = self.spec and request.path not in self.not_in_spec
            operation = self.spec.check(self.as_in_spec(request)) if in_spec else None
            return self.refusal(request) or self._answer(request, operation)
        except Exception as error:
            self.mistakes.append((request, error))
            return Answer({"message": f"The stand-in refuses this: {error!r}, {error.__cause__!r}"}, 400)

    def as_in_spec(self, request):
        """Return the request without what the vendor's source accepts but its spec leaves out."""
        return request

    def refusal(self, request):
        if request.headers.get("authorization") != self.authorization:
            return Answer({"message": "Authentication failed."}, 401)
        return None

    def _answer(self, request, operation):
        if self.next_answer is not None:
            answer, self.next_answer = self.next_answer, None
            return answer
        for handler in vars(type(self)).values():
            method, pattern = getattr(handler, "route", (None, None))
            if method == request.method and (match := pattern.fullmatch(request.path)):
                return handler(self, request, *match.groups())
        with (operation / "responses" / "200" / "content" / "application/json" / "example").open() as example:
            return json.dumps(example, default=str)


def done(*items):
    return {
        "data": {"affected_items": items, "total_affected_items": len(items), "failed_items": []},
        "error": 0,
    }


def refused(code, message):
    failure = {"error": {"code": code, "message": message}, "id": ["x"]}
    return {"data": {"affected_items": [], "failed_items": [failure]}, "message": "Not done", "error": 1}


class Manager(StandIn):
    """A stand-in for Wazuh's manager. It stores rule files, and otherwise returns the spec's examples."""

    vendor = "wazuh"

    def __init__(self):
        super().__init__()
        self.files = {}
        self.sessions = {}
        self.tokens = TokenIssuer(f"Basic {b64encode(f'operator:{KEY}'.encode()).decode()}")

    def refusal(self, request):
        answer = self.tokens(request)
        return answer if isinstance(answer, Answer) or request.path == TokenIssuer.LOGIN else None

    @route("PUT", "/rules/files/(.+)")
    def write(self, request, name):
        overwrite = ("overwrite", "true") in request.query
        if name in self.files and not overwrite:
            return refused(1905, "File could not be updated, it already exists")
        try:
            ElementTree.fromstring(request.body)
        except ElementTree.ParseError:
            return refused(1113, "XML syntax error")
        if b"<if_sid>0<" in request.body:  # stands for any rule that is valid XML but does not load
            if overwrite:  # the manager restores an old file, but does not delete a new one
                self.files.setdefault(name, request.body.decode())
            return refused(1113, "XML syntax error")
        self.files[name] = request.body.decode()
        return done(f"etc/rules/{name}")

    @route("GET", "/rules/files/(.+)")
    def read(self, request, name):
        assert ("raw", "true") in request.query
        return self.files.get(name) or refused(1415, "Rules file not found")

    @route("PUT", "/logtest")
    def logtest(self, request):
        rules = [rule for xml in self.files.values() for rule in ElementTree.fromstring(xml)]
        matched = [rule.attrib for rule in rules if rule.findtext("match") in request.json["event"]]
        output = {"rule": matched[0]} if matched else {}
        if not self.sessions.get(token := request.json.get("token")):
            self.sessions[token := f"{len(self.sessions):08}"] = True
        return {"error": 0, "data": {"token": token, "alert": bool(matched), "codemsg": 0, "output": output}}

    @route("DELETE", "/logtest/sessions/(.+)")
    def end_session(self, request, token):
        self.sessions[token] = False
        return {"error": 0, "data": {"codemsg": 0}}


def misp_matches(given, columns):
    """Tell whether a filter of MISP's matches any of these columns, as its source decides that."""
    if not given or given == "0":
        return True
    choices = given["OR"] if isinstance(given, dict) else given.split("&&")
    assert isinstance(given, dict) or not any(one.startswith("!") for one in choices), "a negation"
    return any(
        one == column
        or ("%" in (one[0], one[-1]) and re.fullmatch(re.escape(one).replace("%", ".*"), column))
        for one in choices
        for column in columns
    )


def misp_columns(attribute):
    return attribute["value"].split("|") if "|" in attribute["type"] else [attribute["value"]]


class Misp(StandIn):
    """A stand-in for MISP."""

    vendor = "misp"
    authorization = KEY
    not_in_spec = ("/tags/attachTagToObject",)

    def __init__(self):
        super().__init__()
        self.events = {
            "1": {"id": "1", "uuid": str(UUID(int=1)), "info": "Known hosts", "threat_level_id": "2"}
        }
        self.attributes = []

    def refusal(self, request):
        assert request.headers["accept"] == "application/json"
        return super().refusal(request)

    def as_in_spec(self, request):
        if not request.path.endswith("restSearch"):
            return request
        body = {key: one for key, one in request.json.items() if not (isinstance(one, dict) and "OR" in one)}
        flag = {"to_ids": bool(body["to_ids"])} if body.get("to_ids") in (0, 1) else {}
        return replace(request, body=json.dumps(body | flag).encode())

    def _page(self, request, schema, items, model):
        body = request.json
        # MISP silently ignores an unknown key. Its source code reads these two in both searches.
        assert set(body) <= {*schema["properties"], "eventinfo", "order"}
        items = items[::-1] if body.get("order") == f"{model}.id desc" else items
        return items[(body["page"] - 1) * body["limit"] :][: body["limit"]]

    @route("POST", "/attributes/restSearch")
    def search(self, request):
        to_ids = request.json.get("to_ids", False)  # MISP skips a filter that is false, but not one that is 0
        found = [
            one
            for one in self.attributes
            if misp_matches(request.json.get("value"), misp_columns(one))
            and misp_matches(request.json.get("value1"), misp_columns(one)[:1])
            and (to_ids is False or to_ids == one.get("to_ids"))
        ]
        if request.json.get("includeCorrelations"):
            found = [
                {**one, "RelatedAttribute": [other for other in found if other is not one]} for one in found
            ]
        schema = self.spec.schema("AttributeRestSearchFilter")
        return {"response": {"Attribute": self._page(request, schema, found, "Attribute")}}

    @route("POST", "/events/restSearch")
    def search_events(self, request):
        body = self.spec.document["components"]["requestBodies"]["RestSearchEventsRequest"]
        events = self._page(
            request, body["content"]["application/json"]["schema"], list(self.events.values()), "Event"
        )
        # `order` chooses the events of a page, which are then fetched again without it.
        return {"response": [{"Event": event} for event in sorted(events, key=lambda one: int(one["id"]))]}

    @route("POST", "/events/add")
    def add_event(self, request):
        number = len(self.events) + 1
        self.events[str(number)] = {**request.json, "id": str(number), "uuid": str(UUID(int=number))}
        return {"Event": self.events[str(number)]}

    @route("GET", "/events/view/(.+)")
    def view(self, request, event):
        own = [one for one in self.attributes if one["event_id"] == event]
        return {"Event": {**self.events[event], "Attribute": own[:1], "Object": [{"Attribute": own[1:]}]}}

    @route("POST", "/attributes/add/(.+)")
    def add(self, request, event):
        if any((one["event_id"], one["value"]) == (event, request.json["value"]) for one in self.attributes):
            errors = {"value": ["A similar attribute already exists for this event."]}
            return Answer({"saved": False, "message": "Could not add Attribute", "errors": errors}, 403)
        added = {"id": str(len(self.attributes) + 1), "event_id": event, "timestamp": "1642229091"}
        self.attributes.append({**request.json, **added, "Event": self.events[event]})
        return {"Attribute": self.attributes[-1]}

    @route("POST", "/sightings/add")
    def sight(self, request):
        if not any(one["value"] in request.json["values"] for one in self.attributes):
            return {"message": "Could not add the Sighting. Reason: No valid attributes found."}
        return {"Sighting": {"id": "5", "date_sighting": "1642229091"}}

    @route("POST", "/warninglists/checkValue")
    def check(self, request):
        return {
            value: [{"id": "3", "name": "Private ranges"}] for value in request.json if value[:3] == "10."
        } or []

    @route("POST", "/events/publish/.+|/tags/attachTagToObject")
    def confirm(self, request):
        return {"saved": True, "message": "Done."}


class TheHive(StandIn):
    """A stand-in for TheHive. Each record is the spec's example, updated with the fields sent."""

    vendor = "thehive"

    def __init__(self):
        super().__init__()
        self.lists = {name: [] for name in ("listCase", "listAlert", "observables", "tasks", "comments")}

    def _create(self, kind, schema, request):
        number = len(self.lists[kind]) + 1
        record = {**self.spec.schema(schema)["example"], **request.json, "_id": f"~{number}"}
        self.lists[kind].append(record | ({"number": number} if kind == "listCase" else {}))
        return self.lists[kind][-1]

    @route("POST", "/api/v1/query")
    def query(self, request):
        steps = {step["_name"]: step for step in request.json["query"]}
        for step in request.json["query"]:
            if step["_name"] == "filter":
                (operator,) = set(step) - {"_name"}
                self.spec.check_value(operator, step)
        self.spec.check_value("InputQueryPagingOperation", page := steps["page"])
        (items,) = (self.lists[name] for name in steps if name in self.lists)
        for like in (step["_like"] for step in request.json["query"] if "_like" in step):
            text = like["_value"]
            is_part = text[0] == text[-1] == "*"
            items = [
                one for one in items if (text[1:-1] in one["title"] if is_part else text == one["title"])
            ]
        total = {"X-Total": len(items)} if "total" in page.get("extraData", ()) else {}
        return Answer(items[::-1][page["from"] : page["to"]], 200, total)

    @route("POST", "/api/v1(?:/alert/[^/]+)?/case")
    def create_case(self, request):
        return Answer(self._create("listCase", "OutputCase", request), 201)

    @route("POST", "/api/v1/alert")
    def create_alert(self, request):
        return Answer(self._create("listAlert", "OutputAlert", request), 201)

    @route("GET", "/api/v1/(case|alert)/~?(.+)")
    def read(self, request, kind, number):
        records = self.lists[f"list{kind.title()}"]
        if int(number) > len(records):
            return Answer({"type": "NotFoundError", "message": f"{kind.title()} not found"}, 404)
        return records[int(number) - 1]

    @route("POST", "/api/v1/case/[^/]+/(observable|comment|task)")
    def add(self, request, kind):
        record = self._create(f"{kind}s", f"Output{kind.title()}", request)
        return Answer([record] if kind == "observable" else record, 201)

    @route("PATCH", ".+")
    def update(self, request):
        return Answer(b"", 204)


class Shuffle(StandIn):
    """A stand-in for Shuffle. No spec checks its requests."""

    WORKFLOW = str(UUID(int=7))
    RUN_SECRET = "run-secret-canary"

    def __init__(self):
        super().__init__()
        inputs = [{"name": "ip", "value": "$exec.ip"}, {"name": "apikey", "value": "an-apps-key"}]
        action = {"id": "a", "label": "block", "app_name": "Firewall", "name": "deny", "parameters": inputs}
        self.workflows = [
            {
                "id": str(UUID(int=6)),
                "name": "Weekly report",
                "description": "",
                "tags": None,
                "triggers": None,
            },
            {"id": self.WORKFLOW, "name": "Block address", "tags": ["Containment"], "actions": [action]},
        ]
        self.runs = {}

    @route("GET", "/api/v1/workflows")
    def list_workflows(self, request):
        if ("truncate", "false") in request.query:
            return self.workflows
        return Answer(
            [one | {"actions": None} for one in self.workflows], 200, {"X-Shuffle-Truncated": "true"}
        )

    @route("GET", "/api/v1/workflows/([^/]+)")
    def read(self, request, workflow):
        return next(one for one in self.workflows if one["id"] == workflow)

    @route("POST", f"/api/v1/workflows/{WORKFLOW}/execute")
    def execute(self, request):
        assert isinstance(request.json.get("execution_argument", ""), str)
        run = {"execution_id": str(UUID(int=100 + len(self.runs))), "authorization": self.RUN_SECRET}
        step = {
            "action": {"label": "block"},
            "status": "SUCCESS",
            "result": f"Called back with {self.RUN_SECRET}",
        }
        state = {"status": "EXECUTING", "started_at": 1642229091, "completed_at": 0, "results": [step | run]}
        self.runs[run["execution_id"]] = run | state | request.json
        return {"success": True, **run}

    @route("POST", "/api/v1/streams/results")
    def result(self, request):
        return self.runs[request.json["execution_id"]]

    @route("GET", f"/api/v1/workflows/{WORKFLOW}/executions")
    def list_runs(self, request):
        return list(self.runs.values())[::-1][: int(dict(request.query)["top"])]

    @route("GET", f"/api/v1/workflows/{WORKFLOW}/executions/(.+)/abort")
    def abort(self, request, run):
        if self.runs[run]["status"] != "EXECUTING":
            return Answer(
                '{"success": false, "reason": "Status is "ABORTED", which can\'t be aborted."}', 401
            )
        self.runs[run]["status"] = "ABORTED"
        return {"success": True}


class Cortex(StandIn):
    """A stand-in for Cortex. No spec checks its requests."""

    def __init__(self):
        super().__init__()
        self.job = {"id": "J1", "analyzerName": "Lookup_1_0", "status": "Waiting"}
        self.outcome = {"status": "InProgress", "report": "Running"}

    @route("GET", "/api/analyzer")
    def analyzers(self, request):
        assert request.query == [("range", "all")]
        kinds = {"Lookup_1_0": ["ip", "domain"], "Files_2_0": ["file"]}
        return [{"id": f"id-{name}", "name": name, "dataTypeList": kinds[name]} for name in kinds]

    @route("POST", "/api/analyzer/id-Lookup_1_0/run")
    def run(self, request):
        self.job |= {"data": request.json["data"], "dataType": request.json["dataType"]}
        return self.job

    @route("GET", "/api/job/J1/waitreport")
    def report(self, request):
        assert re.fullmatch(r"\d+second", dict(request.query)["atMost"])
        return self.job | self.outcome
