import pytest

from support.catalogues import cve, ids, kev, knowledge_agent, store_with


@pytest.mark.parametrize("snapshot", [{}, {"snapshot": {"product": "other", "version": "1"}}])
@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("Log4j2", "log4j"),
        ("Log4j", "log4j2"),
        ("Log4j2", "acme log4j"),
        ("Struts2", "Struts"),
        ("Struts 2", "struts2"),
        ("SMBv1", "smb"),
        ("Rundll32", "rundll"),
    ],
)
async def test_a_name_is_found_with_or_without_its_number(stored, typed, snapshot):
    store = store_with(kev((1, "Acme", stored), (2, "Acme", "Rocket")))

    async with knowledge_agent(store, **snapshot) as agent:
        assert ids(await agent.ok("search_cves", query=typed, top_k=1)) == ["CVE-2099-0001"]


async def test_the_product_filter_ignores_a_number_but_no_other_ending():
    store = store_with(kev((1, "Acme", "Log4j2"), (2, "Acme", "Log4jx"), (3, "Acme", "Log4j")))

    async with knowledge_agent(store) as agent:
        found = await agent.ok("search_cves", query="exploited", product="acme log4j")
        assert sorted(ids(found)) == ["CVE-2099-0001", "CVE-2099-0003"]
        assert ids(await agent.ok("search_cves", query="log")) == []


async def test_a_stray_numbered_word_ranks_below_the_word_itself():
    texts = enumerate([*["A user can log in."] * 3, "Try user1."], 1)
    store = store_with([cve(serial, text, affected=[{"product": "Anvil"}]) for serial, text in texts])

    async with knowledge_agent(store) as agent:
        assert ids(await agent.ok("search_cves", query="user"))[3:] == ["CVE-2099-0004"]
