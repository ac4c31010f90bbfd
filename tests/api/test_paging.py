import itertools

import pytest

from support.https import Answer, api_agent, in_turn
from support.soc import every_page

STYLES = {
    "offset": ({"from": "{offset}", "size": "{limit}"}, {"total": "header('X-Total')"}),
    "offset, no total": ({"from": "{offset}", "to": "{end}"}, {}),
    "page": ({"page": "{page}", "size": "{limit}"}, {"total": "total"}),
    "page, no total": ({"page": "{page}", "size": "{limit}"}, {}),
    "top": ({"to": "{end}"}, {}),
    "sort key": ({"last": "{after}", "size": "{limit}"}, {"after": "items[*].n", "total": "total"}),
    "token": ({"from": "{after}", "size": "{limit}"}, {"next": "token"}),
    "none": ({}, {}),
}


def listing(count, weight=0):
    def answer(request):
        asked = request.json
        start = asked.get("from", asked.get("last", -1) + 1) + (asked.get("page", 1) - 1) * asked.get(
            "size", 0
        )
        end = asked.get("to", start + asked.get("size", count))
        items = [{"n": n, "text": "x" * weight} for n in range(count)[start:end]]
        return Answer(
            {"items": items, "total": count, "token": end if end < count else ""}, 200, {"X-Total": count}
        )

    return answer


def query(style, **more):
    body, paging = STYLES[style]
    body = {**body, "since": "{since|epoch_ms}"}
    return {
        "url": "/",
        "method": "POST",
        "arguments": {"since": {}},
        "body": body,
        "paging": paging,
        "shape": "items",
        **more,
    }


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("count", "weight"), [(0, 0), (10, 0), (23, 0), (23, 9_000), (3, 40_000)])
async def test_every_item_comes_once_however_the_service_pages_and_the_reply_is_cut(style, count, weight):
    async with api_agent(listing(count, weight), {"q": query(style)}) as (agent, _):
        found, pages = await every_page(agent, "q", limit=5)

    assert [item["n"] for item in found] == list(range(count))
    assert all(len(page["data"]) <= 5 for page in pages)
    knows_total = style == "none" or "total" in STYLES[style][1]
    assert {page.get("total") for page in pages} == {count if knows_total else None}
    assert not (knows_total and count) or pages[-1]["data"]


@pytest.mark.parametrize("style", STYLES)
async def test_the_limit_may_change_from_page_to_page(style):
    found, cursor = [], None
    async with api_agent(listing(40, 5_000), {"q": query(style)}) as (agent, _):
        for limit in itertools.cycle([9, 2, 4, 7]):
            reply = await agent.ok("q", limit=limit, cursor=cursor)
            found += [item["n"] for item in reply["data"]]
            if not (cursor := reply.get("next_cursor")):
                break

    assert found == list(range(40))


async def test_the_position_may_be_part_of_the_path():
    paged = {"url": "/page/{page}/of/{limit}", "paging": {}}
    async with api_agent(in_turn([1, 2], [3]), {"q": paged}) as (agent, service):
        assert (await every_page(agent, "q", limit=2))[0] == [1, 2, 3]

    assert [request.target for request in service.requests] == ["/page/1/of/2", "/page/2/of/2"]


async def test_an_age_means_the_same_on_every_page():
    async with api_agent(listing(20), {"q": query("offset")}) as (agent, service):
        await every_page(agent, "q", limit=1, since="15m")

    assert len({request.json["since"] for request in service.requests}) == 1


async def test_a_cursor_works_only_for_the_search_that_returned_it():
    async with api_agent(listing(9), {"q": query("offset"), "other": query("offset")}) as (agent, service):
        cursor = (await agent.ok("q", limit=1, since="1d"))["next_cursor"]

        assert "another search" in (await agent.fails("q", cursor=cursor))["error"]
        assert "another search" in (await agent.fails("other", since="1d", cursor=cursor))["error"]
        for broken in cursor[:-5], "2", "é":
            assert "Copy next_cursor" in (await agent.fails("q", since="1d", cursor=broken))["error"]

    assert len(service.requests) == 1


@pytest.mark.parametrize(
    ("answer", "is_empty"), [("null", True), ({"items": None, "total": 0}, True), ({"version": 2}, False)]
)
async def test_a_reply_without_the_list_is_empty_only_if_it_says_so(answer, is_empty):
    async with api_agent(answer, {"q": query("page")}) as (agent, _):
        reply = await agent.call("q")

    assert (reply["success"], reply["data"]) == (is_empty, [] if is_empty else answer)


async def test_items_without_sort_keys_are_a_partial_result():
    async with api_agent({"items": [{"x": 1}], "total": 2}, {"q": query("sort key")}) as (agent, _):
        reply = await agent.ok("q")

    assert (reply["data"], reply["partial"], reply.get("next_cursor")) == ([{"x": 1}], True, None)
