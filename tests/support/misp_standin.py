"""A stand-in for MISP 2.5, which searches, rewrites, correlates and sights as its source does."""

import json
import re
from dataclasses import replace
from ipaddress import ip_address, ip_network
from uuid import UUID

from .https import Answer
from .standins import KEY, StandIn, route

CORRELATION_LIMIT = 20
TYPES = [
    "AS",
    "domain",
    "domain|ip",
    "filename",
    "ip-dst",
    "ip-dst|port",
    "mac-address",
    "md5",
    "text",
    "url",
]


def sql_like(pattern, text):
    wildcards = {"%": ".*", "_": "."}
    pieces = (wildcards.get(one) or re.escape(one[-1]) for one in re.findall(r"(?s)\\?.", pattern))
    return bool(re.fullmatch("".join(pieces), text, re.DOTALL))


def terms_of(given):
    """Return what a filter wants, and what it rules out. Only an object is taken as it is."""
    if isinstance(given, dict):
        return given["OR"], []
    if isinstance(given, str):
        given = given.strip()
        given = [] if given == "0" else given.split("||" if given.find("||") > 0 else "&&")
    terms = [one for one in given or () if one]
    return [one for one in terms if one[0] != "!"], [one[1:] for one in terms if one[0] == "!"]


def passes(given, columns, fold=str.lower):
    """Tell whether a row passes a filter. The columns of values ignore case, and that of titles does not."""

    def equals(term):
        is_pattern = "%" in (term[0], term[-1])
        return any(
            fold(term) == one or (is_pattern and sql_like(fold(term), one)) for one in map(fold, columns)
        )

    wanted, unwanted = terms_of(given)
    return (not wanted or any(map(equals, wanted))) and not any(map(equals, unwanted))


def columns(attribute):
    return attribute["value"].split("|") if "|" in attribute["type"] else [attribute["value"], ""]


def correlating(attribute):
    return {one.lower() for one in columns(attribute)[: 1 if "port" in attribute["type"] else 2] if one}


def as_stored(kind, value):
    if kind in ("url", "domain", "ip-dst"):
        value = value.replace("[.]", ".").replace("hxxp", "http")
    if kind == "ip-dst":
        value = str(ip_address(value.removesuffix("/32")))
    elif kind == "ip-dst|port" and "|" not in value:
        address, _, port = value.rpartition(":")
        value = f"{ip_address(address.strip('[]'))}|{port}"
    elif kind == "domain":
        value = value.lower().strip(".").encode("idna").decode()
    elif kind == "mac-address":
        value = value.lower().replace("-", ":")
    elif kind == "AS":
        value = value.removeprefix("AS")
    value = re.sub(r"(?i)C:\\Users\\.*?\\AppData\\Local\\Temp\\", r"%TEMP%\\", value)
    return re.sub(r"(?i)C:\\Windows\\", r"%WINDIR%\\", value)


def is_listed(kind, entries, value):
    if kind == "string":
        return value in entries
    if kind == "hostname":
        host = value.split("/")[2 if "//" in value else 0].rstrip(".")
        return any(f".{host}".endswith(f".{entry}") for entry in entries)
    try:
        return any(ip_address(value) in ip_network(entry) for entry in entries)
    except ValueError:
        return False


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
        self.correlations = []
        self.sighted = []
        self.warninglists = {
            "Private ranges": ("cidr", ["10.0.0.0/8", "fd00::/8"]),
            "Known domains": ("hostname", ["safe.example"]),
            "Noise": ("string", ["0"]),
        }

    def refusal(self, request):
        assert request.headers["accept"] == "application/json"
        return super().refusal(request)

    def as_in_spec(self, request):
        if not request.path.endswith(("restSearch", "/events/index")):
            return request
        body = {key: one for key, one in request.json.items() if not (isinstance(one, dict) and "OR" in one)}
        body.pop("type", None)  # MISP finds nothing for a type that it does not have
        body.pop("eventid", None)  # it also takes a UUID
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
        body = request.json
        to_ids = body.get("to_ids", False)  # MISP skips a filter that is false, but not one that is 0
        found = [
            one
            for one in self.attributes
            if passes(body.get("value"), columns(one))
            and passes(body.get("value1"), columns(one)[:1])
            and passes(body.get("type"), [one["type"]])
            and passes(body.get("eventid"), [one["event_id"]])
            and (to_ids is False or to_ids == one.get("to_ids"))
        ]
        if body.get("includeCorrelations"):
            found = [{**one, "RelatedAttribute": self._related_to(one)} for one in found]
        schema = self.spec.schema("AttributeRestSearchFilter")
        return {"response": {"Attribute": self._page(request, schema, found, "Attribute")}}

    def _related_to(self, attribute):
        return [
            other for pair in self.correlations if attribute in pair for other in pair if other != attribute
        ]

    @route("GET", "/attributes/describeTypes")
    def describe_types(self, request):
        return {"result": {"types": TYPES, "categories": ["Network activity", "Other"]}}

    @route("POST", "/events/restSearch")
    def search_events(self, request):
        body = request.json
        holders = {one["event_id"] for one in self.attributes if passes(body.get("value"), columns(one))}
        found = [
            one
            for one in self.events.values()
            if passes(body.get("eventinfo"), [one["info"]], fold=str)
            and passes(body.get("eventid"), [one["id"]])
            and ("value" not in body or one["id"] in holders)
            and self._has_tag(one, body.get("tags"))
        ]
        schema = self.spec.document["components"]["requestBodies"]["RestSearchEventsRequest"]
        events = self._page(request, schema["content"]["application/json"]["schema"], found, "Event")
        # `order` chooses the events of a page, which are then fetched again without it.
        return {"response": [{"Event": event} for event in sorted(events, key=lambda one: int(one["id"]))]}

    def _has_tag(self, event, given):
        wanted, _ = terms_of(given)
        by_name = [term for term in wanted if not term.isdecimal()]  # a number is an id
        return not wanted or any(
            sql_like(term, tag["name"]) for term in by_name for tag in event.get("Tag", ())
        )

    @route("POST", "/events/index")
    def index(self, request):
        body = request.json
        if "eventid" in body:
            return [one for one in self.events.values() if body["eventid"] in (one["id"], one["uuid"])]
        assert (body["sort"], body["direction"]) == ("id", "desc")
        pieces = body["eventinfo"].lower().split("|")
        assert not any(one.startswith("!") for one in pieces), "a negation"
        found = [
            event
            for event in reversed(self.events.values())
            if any(sql_like(f"%{one}%", event["info"].lower()) for one in pieces)
        ]
        return found[(body["page"] - 1) * body["limit"] :][: body["limit"]]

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
        value = as_stored(request.json["type"], request.json["value"])
        if any((one["event_id"], one["value"]) == (event, value) for one in self.attributes):
            errors = {"value": ["A similar attribute already exists for this event."]}
            return Answer({"saved": False, "message": "Could not add Attribute", "errors": errors}, 403)
        added = {**request.json, "id": str(len(self.attributes) + 1), "event_id": event, "value": value}
        added |= {"timestamp": "1642229091", "Event": self.events[event]}
        others = [
            one
            for one in self.attributes
            if one["event_id"] != event and correlating(one) & correlating(added)
        ]
        if len(others) <= CORRELATION_LIMIT:
            self.correlations += [(added, other) for other in others]
        self.attributes.append(added)
        return {"Attribute": added}

    @route("POST", "/sightings/add")
    def sight(self, request):
        ids, values = request.json.get("id", "").split("|"), {*request.json.get("values", ())}
        found = [one for one in self.attributes if one["id"] in ids or values.intersection(columns(one))]
        if not found:
            return {"message": "Could not add the Sighting. Reason: No valid attributes found."}
        self.sighted += [one["id"] for one in found]
        last = {"attribute_id": found[-1]["id"], "event_id": found[-1]["event_id"]}
        return {"Sighting": {"id": str(len(self.sighted)), "date_sighting": "1642229091", **last}}

    @route("GET", "/warninglists")
    def list_warninglists(self, request):
        return {
            "Warninglists": [{"Warninglist": {"name": name, "enabled": True}} for name in self.warninglists]
        }

    @route("POST", "/warninglists/checkValue")
    def check(self, request):
        hits = {
            value: names
            for value in request.json
            if (
                names := [{"name": name} for name, one in self.warninglists.items() if is_listed(*one, value)]
            )
        }
        # PHP writes an array as a list if its keys are 0, 1, 2 and so on.
        return list(hits.values()) if list(hits) == list(map(str, range(len(hits)))) else hits

    @route("POST", "/tags/attachTagToObject")
    def tag(self, request):
        for event in self.events.values():
            if event["uuid"] == request.json["uuid"]:
                event.setdefault("Tag", []).append({"name": request.json["tag"]})
        return {"saved": True, "message": "Done."}

    @route("POST", "/events/publish/.+")
    def publish(self, request):
        return {"saved": True, "message": "Done."}
