"""The threatintel server finds what was asked for, though MISP reads and rewrites values in its own ways."""

import pytest

from aptl_mcp_common.features.soc import misp as handlers
from support.soc import every_page, soc_agent


class Lab:
    def __init__(self, agent, service):
        self.agent, self.service = agent, service
        self.ok, self.fails = agent.ok, agent.fails

    async def event(self, info="Event", *indicators):
        event = (await self.ok("create_event", info=info))["data"]
        for kind, value in indicators:
            await self.ok("add_indicator", event_id=event["id"], type=kind, value=value)
        return event

    async def values(self, value, tool="search_iocs", **more):
        return sorted(one["value"] for one in (await every_page(self.agent, tool, value=value, **more))[0])

    async def titles(self, **filters):
        return sorted(one["info"] for one in (await every_page(self.agent, "get_events", **filters))[0])


@pytest.fixture
async def misp(monkeypatch):
    async with soc_agent("threatintel", monkeypatch) as (agent, service):
        yield Lab(agent, service)


async def test_each_value_that_misp_returns_finds_itself_alone(misp):
    composite = ["192.0.2.1|80", "192.0.2.1|443", "192.0.2.2|80"]
    whole = ["https://a.example/?q=x|y", "!readme.txt", "cd /tmp && ls", "a%20b", "a-20b", "100%", "7&"]
    whole += ["1", "0", "test -f a || exit", "x||y", "x", "%a_b\\c", "%axb\\c"]
    for value in composite + whole:
        await misp.event(f"Has {value}", ("ip-dst|port" if value in composite else "text", value))

    for value in composite + whole:
        assert await misp.values(value) == await misp.values(value, "correlate_observable") == [value]
        assert await misp.titles(value=value) == [f"Has {value}"]
    assert await misp.values("1 && a-20b") == ["1", "a-20b"]
    assert await misp.values("a%20b%") == ["a%20b", "a-20b"]


async def test_alternatives_of_two_halves_find_no_other_pairing(misp):
    pairs = ["192.0.2.1|443", "192.0.2.9|80", "192.0.2.1|80", "192.0.2.9|443", "192.0.2.5|22"]
    await misp.event("Ports", *(("ip-dst|port", one) for one in pairs))

    for limit in 1, 50:
        assert await misp.values("192.0.2.1|443&&192.0.2.9|80", limit=limit) == pairs[:2]
    assert await misp.values("22&&192.0.2.9|80") == [pairs[4], pairs[1]]
    assert await misp.values("%|443") == [pairs[0], pairs[3]]
    assert await misp.values("192.0.2.1") == [pairs[0], pairs[2]]
    first = await misp.ok("search_iocs", value="192.0.2.1|443&&192.0.2.9|80", limit=1)
    assert [one["value"] for one in first["data"]] == [pairs[1]]


REWRITTEN = [
    ("domain", "evil[.]example[.]test", "evil.example.test"),
    ("domain", "Bücher.example.", "xn--bcher-kva.example"),
    ("url", "hxxps://evil[.]example/a", "https://evil.example/a"),
    ("ip-dst", "192.0.2.50/32", "192.0.2.50"),
    ("ip-dst", "2001:0DB8:0:0:0:0:0:1", "2001:db8::1"),
    ("ip-dst|port", "192.0.2.7:8080", "192.0.2.7|8080"),
    ("ip-dst|port", "[2001:db8:0::2]:443", "2001:db8::2|443"),
    ("mac-address", "00-00-5E-00-53-01", "00:00:5e:00:53:01"),
    ("AS", "AS64496", "64496"),
    ("filename", "C:\\Users\\bob\\AppData\\Local\\Temp\\a.exe", "%TEMP%\\a.exe"),
    ("text", "run c:\\windows\\b.exe", "run %WINDIR%\\b.exe"),
]


async def test_a_value_is_found_as_it_was_added(misp):
    await misp.event("Near misses", ("text", "64496"), ("filename", "D:\\TEMP\\a.exe"))
    for kind, added, _ in REWRITTEN:
        await misp.event(f"Has {added}", (kind, added))

    for _, added, stored in REWRITTEN:
        assert await misp.values(added) == [stored]
        assert await misp.titles(value=added) == [f"Has {added}"]
        assert (await misp.ok("add_sighting", value=added))["total"] == 1
    assert await misp.values("%\\TEMP\\%") == ["D:\\TEMP\\a.exe"]
    assert await misp.values("%[.]example[.]test") == ["evil.example.test"]
    assert "rewrites Windows paths" in (await misp.ok("search_iocs", value="%\\AppData\\%"))["warning"]


async def test_a_title_is_found_in_any_case_and_is_never_read_as_syntax(misp, monkeypatch):
    monkeypatch.setattr(handlers, "LOOKUP_PAGE_SIZE", 2)
    titles = [
        "Phishing wave one",
        "Über PHISHING",
        "!urgent",
        "urgent",
        "A && B",
        "A",
        "a || b",
        "a_b",
        "a|b",
    ]
    for title in [*titles, "C:\\x"]:
        await misp.event(title)

    for title in [*titles, "C:\\x"]:
        assert await misp.titles(info=title.swapcase()) == [title]
    assert await misp.titles(info="%phishing%", limit=1) == titles[:2]
    assert await misp.titles(info="phishing%") == titles[:1]
    assert await misp.titles(info="%nothing%") == await misp.titles(info="%wave%", value="a|b") == []
    monkeypatch.setattr(handlers, "MAX_LOOKUP_PAGES", 1)
    assert "Only the newest 2 matches" in (await misp.ok("get_events", info="%a%"))["warning"]


async def test_a_tag_is_never_read_as_syntax(misp):
    for tag in "a-b", "!c", "c":
        await misp.ok("add_tag", uuid=(await misp.event(tag))["uuid"], tag=tag)

    assert await misp.titles(tags=["!c"]) == ["!c"]
    assert await misp.titles(tags=["a_b", "1"]) == []
    assert await misp.titles(tags=["a%", "c"]) == ["a-b", "c"]


@pytest.mark.parametrize(
    ("tool", "name", "value"),
    [
        *(
            (tool, "value", " ")
            for tool in ("search_iocs", "correlate_observable", "get_events", "add_sighting")
        ),
        *(("search_iocs", "event_id", one) for one in (0, "0", " ", "all", "!1", "1x")),
        ("get_event", "event_id", "1x"),
        ("search_iocs", "type", " "),
        ("search_iocs", "category", "0"),
        ("search_iocs", "tags", [""]),
        ("get_events", "info", " "),
        ("check_warninglists", "values", [" "]),
    ],
)
async def test_a_value_that_misp_would_ignore_is_refused(misp, tool, name, value):
    assert f"Invalid arguments. {name}:" in (await misp.fails(tool, **{name: value}))["error"]
    assert not misp.service.requests


async def test_a_type_or_an_event_that_misp_does_not_have_is_an_error(misp):
    event = await misp.event()

    assert "no event 99999" in (await misp.fails("search_iocs", event_id=99999))["error"]
    assert "Did you mean domain?" in (await misp.fails("search_iocs", type="domian"))["error"]
    assert (await misp.ok("search_iocs", type="md5", event_id=event["uuid"]))["data"] == []


async def test_a_sighting_reports_every_indicator_that_got_one(misp):
    events = [await misp.event("E", ("domain", "seen.example")) for _ in range(4)]
    await misp.event("F", ("ip-dst|port", "192.0.2.1|80"), ("ip-dst|port", "192.0.2.1|443"))
    ids = [one["id"] for one in (await misp.ok("search_iocs"))["data"]]

    four = await misp.ok("add_sighting", value="seen.example")
    (one,) = (await misp.ok("add_sighting", value="192.0.2.1|80"))["data"]

    assert sorted(row["event_id"] for row in four["data"]) == sorted(event["id"] for event in events)
    assert one["attribute_id"] == ids[1]
    for value in "seen%", "seen.example&&a":
        assert "No indicator has this value" in (await misp.fails("add_sighting", value=value))["error"]
    assert sorted(misp.service.answer.sighted) == sorted(ids[1:])


async def test_a_warning_list_knows_a_host_however_it_is_written(misp):
    private = ["10.0.0.1", "10.0.0.1:53", "10.0.0.1|53", "[fd00::1]:53", "http://10.0.0.1:81/a", "10[.]0.0.1"]
    domains = ["WWW.Safe.example", "safe.example:443", "hxxp://safe[.]example:8080/"]

    async def lists_of(*values):
        reply = await misp.ok("check_warninglists", values=list(values))
        assert "warning" not in reply
        return {one["value"]: one["lists"] for one in reply["data"]}

    assert await lists_of("0") == {"0": ["Noise"]}
    assert await lists_of("192.0.2.1:0", "unsafe.example") == {}
    assert await lists_of(*private, "a") == {value: ["Private ranges"] for value in private}
    assert await lists_of(*domains) == {value: ["Known domains"] for value in domains}
    misp.service.answer.warninglists.clear()
    assert "No warning list is enabled" in (await misp.ok("check_warninglists", values=["0"]))["warning"]


async def test_correlations_that_misp_gave_up_on_are_not_shown_as_none(misp):
    for _ in range(2):
        await misp.event("E", ("domain", "common.example"))
    few = await misp.ok("correlate_observable", value="common.example")
    for _ in range(21):
        await misp.event("E", ("domain", "common.example"))
    many = await misp.ok("correlate_observable", value="common.example")

    assert ([len(row["related"]) for row in few["data"]], few.get("partial")) == ([1, 1], None)
    assert "common.example is in at least 23 events" in many["warning"]
    assert all(row.get("related") != [] for row in many["data"])
