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
        self.stock = {"0095-sshd_rules.xml": '<group><rule id="5710"><match>invalid</match></rule></group>'}
        self.sessions = {}
        self.tokens = TokenIssuer(f"Basic {b64encode(f'operator:{KEY}'.encode()).decode()}")

    def as_in_spec(self, request):
        # The manager takes a list with commas, where its spec by default repeats the name.
        def repeated(ids):
            return "&".join(f"rule_ids={one}" for one in ids[1].split(","))

        return replace(request, target=re.sub(r"rule_ids=([\d,]+)", repeated, request.target))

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

    def _rules(self):
        for name, xml in sorted((self.stock | self.files).items()):
            yield from ((name, rule) for rule in ElementTree.fromstring(xml))

    def _load(self):
        """Return the rules that load, and the messages, as wazuh-analysisd reads the files."""
        loaded, messages = {}, []
        for _, rule in self._rules():
            number, parents = rule.get("id"), re.findall(r"\d+", rule.findtext("if_sid", ""))
            if number in loaded and rule.get("overwrite") != "yes":
                messages.append(
                    f"(7612): Rule ID '{number}' is duplicated. Only the first occurrence will be considered."
                )
                continue
            missing = [one for one in parents if one not in loaded]
            messages += [
                f"(7617): Signature ID '{one}' was not found and will be ignored in the 'if_sid' option of "
                f"rule '{number}'."
                for one in missing
            ]
            if parents and missing == parents:
                messages.append(f"(7619): Empty 'if_sid' value. Rule '{number}' will be ignored.")
            else:
                loaded[number] = rule
        return loaded.values(), [f"WARNING: {one}" for one in messages]

    @route("GET", "/rules")
    def list_rules(self, request):
        query = dict(request.query)
        if "status" not in query:
            return done({"id": 5710, "level": 5, "status": "enabled"})
        # The API reads the files itself, so it also lists the rules that do not load.
        return done(
            *(
                {
                    "filename": name,
                    "relative_dirname": "ruleset/rules" if name in self.stock else "etc/rules",
                    "id": int(rule.get("id")),
                    "details": rule.attrib,
                }
                for name, rule in self._rules()
                if query.get("filename", name) == name
                and rule.get("id") in query.get("rule_ids", rule.get("id")).split(",")
            )
        )

    @route("PUT", "/logtest")
    def logtest(self, request):
        rules, warnings = self._load()
        matched = [rule.attrib for rule in rules if rule.findtext("match") in request.json["event"]]
        data = {"alert": bool(matched), "codemsg": 0, "output": {"rule": matched[0]} if matched else {}}
        if not self.sessions.get(token := request.json.get("token")):
            self.sessions[token := f"{len(self.sessions):08}"] = True
            messages = [*warnings, f"INFO: (7202): Session initialized with token '{token}'"]
            data |= {"messages": messages[-50:], "codemsg": int(bool(warnings))}
        return {"error": 0, "data": data | {"token": token}}

    @route("DELETE", "/logtest/sessions/(.+)")
    def end_session(self, request, token):
        self.sessions[token] = False
        return {"error": 0, "data": {"codemsg": 0}}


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
