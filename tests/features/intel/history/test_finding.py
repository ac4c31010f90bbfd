"""How fixes and leads are found."""

from support.agent import agent_for, config_with
from support.catalogues import store_with
from support.repositories import SITE, fixes_by_sha, history_agent, module, widget_cve


async def test_each_fix_says_how_it_was_found_and_what_it_changed(repository):
    def change(message, number):
        return repository.commit(message, {"parser.py": module(parse="x", split=number), "NEWS.md": message})

    by_id = change("Fix cve-2099-0001", 1)
    by_ghsa = change("Tighten it\n\nSee GHSA-aaaa-bbbb-cccc.", 2)
    by_link = change("Tidy up", 3)
    by_pull = change("Count properly (#12)", 4)
    by_words = change("Stop a heap overflow", 5)
    from_fork = change("Merge commit from fork", 6)
    change("Use a trick from https://stackoverflow.com/q/1", 7)
    change("Count again (#13)", 8)
    repository.commit(
        "Mention CVE-2099-0001", {"docs/security.py": "", "tests/test_parser.py": ""}, tag="v1.1"
    )
    store = store_with(
        widget_cve(1, "1.1"),
        widget_cve(2, "1.1", f"{SITE}/security/advisories/GHSA-aaaa-bbbb-cccc"),
        widget_cve(3, "1.1", f"https://github.com/old/name/commit/{by_link[:10]}"),
        widget_cve(4, "1.1", f"{SITE}/pull/12", "https://github.com/another/project/pull/13"),
    )

    async with history_agent(repository, ref="v1.1", store=store) as agent:
        fixes = fixes_by_sha(await agent.ok("get_security_context", repo="example/widget", ref="v1.1"))

    assert {sha: (fix["found_by"], fix.get("cves")) for sha, fix in fixes.items()} == {
        by_id: (["cve_id"], ["CVE-2099-0001"]),
        by_ghsa: (["ghsa_id"], ["CVE-2099-0002"]),
        by_link: (["commit_link"], ["CVE-2099-0003"]),
        by_pull: (["pull_request_link"], ["CVE-2099-0004"]),
        by_words: (["security_words"], None),
        from_fork: (["advisory_merge"], None),
    }
    assert [*fixes][-1] == by_words
    assert (fixes[by_id]["subject"], fixes[by_id]["files"]) == ("Fix cve-2099-0001", ["parser.py"])
    assert fixes[by_id]["functions"] == ["split"]


async def test_a_merge_gives_what_it_brought_in_and_counts_once_as_a_lead(repository):
    repository.git("switch", "-qc", "topic")
    inner = repository.commit("Stop an overflow", {"parser.py": module(parse="1", split="x")})
    repository.git("switch", "-q", "main")
    repository.commit("Serve", {"server.py": module(serve="2")})
    repository.git("merge", "--no-ff", "-qm", "Merge pull request #7 from someone/topic", "topic")
    repository.git("tag", "v1.1")

    store = store_with(widget_cve(1, "1.1", f"{SITE}/pull/7"))
    async with history_agent(repository, ref="v1.1", store=store) as agent:
        fixes = fixes_by_sha(await agent.ok("get_security_context"))
        (lead,) = (await agent.ok("get_vulnerability_leads"))["leads"]

    assert [*fixes] == [repository.head, inner]
    assert fixes[repository.head]["files"] == ["parser.py"]
    assert (lead["file"], lead["fix_count"], lead["functions"]) == ("parser.py", 1, ["parse"])


async def test_a_backport_is_tied_to_the_cve_of_its_original(repository):
    repository.commit("Begin 2.0", {"new.py": ""})
    original = repository.commit("Check the length", {"parser.py": module(parse="1", split="x")}, tag="v2.0")
    repository.git("switch", "-qc", "stable", "v1.0")
    repository.git("cherry-pick", original)
    repository.git("tag", "v1.1")

    store = store_with(widget_cve(1, "1.1", f"{SITE}/commit/{original}"))
    async with history_agent(repository, ref="v1.1", store=store) as agent:
        (fix,) = (await agent.ok("get_vulnerability", id="cve-2099-0001"))["fixes"]

    assert (fix["sha"], fix["found_by"]) == (repository.head, ["backport"])


async def test_the_commit_that_brought_a_flaw_in_is_not_its_fix(repository, trial):
    async with history_agent(repository, ref="v1.2", store=store_with(trial.live)) as agent:
        reply = await agent.ok("get_vulnerability", id="CVE-2099-0002")

    assert [fix["sha"] for fix in reply["fixes"]] == [trial.answer]


async def test_leads_are_only_files_and_functions_that_exist_at_the_ref(repository):
    repository.commit("Fix XSS", {"parser.py": module(parse="1", split="1"), "server.py": module(serve="1")})
    repository.commit("Fix an overflow", {"parser.py": module(parse="2", split="1")})
    repository.commit("Move", {"parser.py": None, "server.py": None, "src/parser.py": module(parse="2")})

    async with history_agent(repository, ref=repository.head) as agent:
        reply = await agent.ok("get_vulnerability_leads")

    assert [(one["file"], one["fix_count"], one["functions"]) for one in reply["leads"]] == [
        ("src/parser.py", 2, ["parse"])
    ]
    assert "places fixed before" in reply["note"]


async def test_leads_can_be_narrowed_by_severity_and_number(repository, trial):
    async with history_agent(repository, ref="v1.2", store=store_with(trial.past, trial.live)) as agent:
        severe = await agent.ok("get_vulnerability_leads", severity="high")
        first = await agent.ok("get_vulnerability_leads", limit=1)

    assert [(one["file"], one["severity"]) for one in severe["leads"]] == [("parser.py", "critical")]
    assert (first["count"], first["total"]) == (1, 2)


async def test_paging_gives_every_fix_once(repository):
    made = [repository.commit(f"Fix overflow {n}", {"server.py": module(serve=n)}) for n in range(12)]
    config = {"repo": "example/widget", "clone": str(repository.path), "ref": made[-1]}
    seen, reply = [], {"next_offset": 0}

    async with agent_for(config_with(history=config, server={"max_reply_chars": 1000})) as agent:
        while "next_offset" in reply:
            reply = await agent.ok("get_security_context", offset=reply["next_offset"])
            assert 0 < len(reply["fixes"]) < 12
            seen += fixes_by_sha(reply)

    assert seen == made[::-1]
