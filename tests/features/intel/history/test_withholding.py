"""Nothing after the operator's ref can be learnt."""

import pytest

from support.catalogues import cve, ids, store_with
from support.command import aptl, saved
from support.repositories import (
    SITE,
    fixes_by_sha,
    history_agent,
    history_config,
    module,
    shown_cves,
    widget_cve,
)

FIXED = {"parser.py": module(parse="x[:9]", split="x")}
FLAWED = {"parser.py": module(parse="x", split="x")}


async def context_at(repository, ref, *records, **block):
    async with history_agent(repository, ref=ref, store=store_with(*records), **block) as agent:
        return await agent.ok("get_security_context")


async def test_every_reply_is_the_same_as_if_the_future_did_not_exist(repository, trial):
    other = cve(3, "A parser flaw in another server.")
    calls = [
        ("get_security_context", {}),
        ("create_security_context", {"ref": "v1.0"}),
        ("get_vulnerability_leads", {}),
        ("get_vulnerability", {"id": "CVE-2099-0001"}),
        ("get_vulnerability", {"id": "CVE-2099-0002"}),
        ("search_vulnerabilities", {"query": "server parser", "limit": 1}),
        ("search_vulnerabilities", {"query": "CVE-2099-0002"}),
        *(("get_security_context", {"ref": ref}) for ref in ("v1.2", trial.answer, trial.answer[:7])),
    ]

    async def replies(store):
        async with history_agent(repository, ref="v1.1", store=store) as agent:
            return [await agent.call(tool, **arguments) for tool, arguments in calls]

    with_future = await replies(store_with(trial.past, trial.live, other))
    repository.git("tag", "-d", "v1.2")
    repository.git("reset", "-q", "--hard", "v1.1")
    trial.past["containers"]["cna"]["descriptions"][0]["value"] = "A flaw in the parser."
    without_future = await replies(store_with(trial.past, other, store="earlier.db"))

    assert with_future == without_future
    assert (shown_cves(with_future[0]), [*fixes_by_sha(with_future[0])]) == ([1], [trial.fixed])
    assert ids(with_future[5]) == ["CVE-2099-0003"]


@pytest.mark.parametrize(
    "ref", ["v1.2", "main", "HEAD", "v1.2~1", "v1.1^{commit}", ":/injection", "--all", "refs/tags/v1.1", ""]
)
async def test_a_later_ref_or_an_expression_looks_like_one_that_does_not_exist(repository, trial, ref):
    async with history_agent(repository, ref="v1.1") as agent:
        unknown = await agent.fails("get_security_context", ref="v9.9")

        assert await agent.fails("get_security_context", ref=ref) == unknown


async def test_a_caller_may_name_an_ancestor_and_sees_less_there(repository, trial):
    async with history_agent(repository, ref="v1.1", store=store_with(trial.past)) as agent:
        untagged = await agent.ok("get_security_context", ref=trial.fixed[:8].upper())
        found = await agent.ok("search_vulnerabilities", query="parser", ref="v1.0")
        await agent.fails("get_vulnerability", id="CVE-2099-0001", ref="v1.0")
        await agent.ok("get_vulnerability", id="CVE-2099-0001", project="widget", ref="v1.1")

    assert (untagged["version"], untagged["cves"], found["results"]) == ("1.0", [], [])


async def test_with_no_ref_in_the_config_the_callers_is_used(repository, trial):
    async with history_agent(repository, store=store_with(trial.past, trial.live)) as agent:
        assert shown_cves(await agent.ok("get_security_context", ref="v1.2")) == [1, 2]
        assert ids(await agent.ok("search_vulnerabilities", query="server parser", ref="v1.1", limit=1)) == [
            "CVE-2099-0001"
        ]
        assert "Give ref" in (await agent.fails("get_security_context"))["error"]


async def test_another_project_cannot_turn_the_filter_off(repository, trial):
    async with history_agent(repository, ref="v1.1", store=store_with(trial.live)) as agent:
        reply = await agent.fails("get_vulnerability", id="CVE-2099-0002", project="another/thing")

    assert "only the history of example/widget" in reply["error"]


async def test_a_higher_version_that_is_older_than_the_fix_does_not_show_it(repository):
    repository.commit("Begin 2.0", {"parser.py": module(other="x")}, tag="v2.0a1")
    repository.git("switch", "-qc", "stable", "v1.0")
    fix = repository.commit("Check the length", FIXED, tag="v1.1")

    assert (
        shown_cves(await context_at(repository, "v2.0a1", widget_cve(1, "1.1", f"{SITE}/commit/{fix}"))) == []
    )


async def test_an_earlier_fix_on_another_branch_does_not_show_a_flaw_that_is_still_there(repository):
    repository.git("switch", "-qc", "stable")
    fix = repository.commit("Check the length", FIXED, tag="v1.1")
    repository.git("switch", "-q", "main")
    repository.commit("Begin 2.0", {"new.py": ""}, tag="v2.0")

    assert (
        shown_cves(await context_at(repository, "v2.0", widget_cve(1, "1.1", f"{SITE}/commit/{fix}"))) == []
    )


async def test_an_ancestors_subject_is_unchanged_and_its_date_admits_no_record(repository):
    fix = repository.commit("Start on CVE-2099-0001", FIXED, tag="v1.1")

    context = await context_at(repository, "v1.1", widget_cve(1, "1.2"))

    assert context["cves"] == []
    assert fixes_by_sha(context)[fix]["subject"] == "Start on CVE-2099-0001"
    assert "cves" not in fixes_by_sha(context)[fix]


async def test_a_revert_hides_the_fix_and_its_cve_until_it_is_itself_reverted(repository):
    fix = repository.commit("Fix CVE-2099-0001", FIXED, tag="v1.1")
    repository.git("revert", "--no-edit", "HEAD")
    revert = repository.head
    repository.git("tag", "v1.2")
    repository.git("revert", "--no-edit", revert)
    repository.git("tag", "v1.3")

    async with history_agent(repository, ref="v1.2", store=store_with(widget_cve(1, "1.1"))) as agent:
        for ref in "v1.2", "v1.1":
            reverted = await agent.ok("get_security_context", ref=ref)
            assert (reverted["cves"], reverted["fixes"]) == ([], [])
    restored = await context_at(repository, "v1.3", widget_cve(1, "1.1"))
    assert (shown_cves(restored), [*fixes_by_sha(restored)]) == ([1], [fix])


async def test_a_revert_of_a_merge_hides_the_fix_inside_it(repository):
    repository.git("switch", "-qc", "topic")
    repository.commit("Fix CVE-2099-0001", FIXED)
    repository.git("switch", "-q", "main")
    repository.git("merge", "--no-ff", "-qm", "Merge topic", "topic")
    repository.git("revert", "--no-edit", "-m", "1", "HEAD")
    repository.commit("Rewrite", {"parser.py": module(parse_all="x")}, tag="v1.1")

    context = await context_at(repository, "v1.1", widget_cve(1, "1.1"))

    assert (context["cves"], context["fixes"]) == ([], [])


async def test_a_fix_that_was_undone_without_a_revert_hides_its_cve(repository):
    repository.commit("Fix CVE-2099-0001", FIXED, tag="v1.1")
    repository.commit("Simplify", FLAWED, tag="v1.2")

    assert shown_cves(await context_at(repository, "v1.1", widget_cve(1, "1.1"))) == [1]
    assert shown_cves(await context_at(repository, "v1.2", widget_cve(1, "1.1"))) == []


@pytest.mark.parametrize(
    "message",
    [
        'Revert "Fix CVE-2099-0001" (#13)\n\nReverts example/widget#12',
        f'Revert "Fix CVE-2099-0001 (#12)"\n\nThis reverts commit {"f" * 40}.',
    ],
    ids=["squashed", "rebased"],
)
async def test_a_revert_that_names_no_ancestor_is_matched_by_its_subject(repository, message):
    repository.commit("Fix CVE-2099-0001 (#12)", FIXED, tag="v1.1")
    repository.commit(message, FLAWED)
    repository.commit("Rewrite", {"parser.py": module(parse_all="x")}, tag="v1.2")
    again = repository.commit("Fix CVE-2099-0001 (#14)", {"parser.py": module(parse_all="x[:9]")}, tag="v1.3")

    reverted = await context_at(repository, "v1.2", widget_cve(1, "1.1"))
    restored = await context_at(repository, "v1.3", widget_cve(1, "1.1"))

    assert (reverted["cves"], reverted["fixes"]) == ([], [])
    assert (shown_cves(restored), [*fixes_by_sha(restored)]) == ([1], [again])


@pytest.mark.parametrize(
    ("flawed", "fixed"),
    [
        ({**FLAWED, "limits.py": None}, {**FIXED, "limits.py": "MOST = 9\n"}),
        ({"parser.py": "import os\nMOST = None"}, {"parser.py": "import os\nMOST = 9"}),
    ],
    ids=["adds a file", "no final newline"],
)
async def test_an_undone_fix_is_noticed_whatever_the_form_of_its_patch(repository, flawed, fixed):
    repository.commit("Prepare", {"parser.py": flawed["parser.py"], "other.py": ""})
    repository.commit("Fix CVE-2099-0001", fixed, tag="v1.1")
    repository.commit("Simplify", flawed, tag="v1.2")

    assert shown_cves(await context_at(repository, "v1.1", widget_cve(1, "1.1"))) == [1]
    assert shown_cves(await context_at(repository, "v1.2", widget_cve(1, "1.1"))) == []


async def test_a_shown_record_does_not_link_to_a_later_commit(repository, trial):
    links = [f"{SITE}/commit/{trial.fixed}", f"{SITE}/commit/{trial.answer[:10]}", f"{SITE}/issues/1"]

    async with history_agent(repository, ref="v1.1", store=store_with(widget_cve(1, "1.1", *links))) as agent:
        record = await agent.ok("get_vulnerability", id="CVE-2099-0001")

    assert record["references"] == [links[0], links[2]]


async def test_a_cve_under_another_name_is_withheld_if_it_links_to_the_project(repository, trial):
    store = store_with(widget_cve(7, "1.1", f"{SITE}/issues/3", product="Gadget"))

    async with history_agent(repository, ref="v1.1", store=store) as agent:
        await agent.fails("get_vulnerability", id="CVE-2099-0007")
    async with history_agent(repository, ref="v1.1", store=store, aliases=["gadget"]) as agent:
        assert shown_cves(await agent.ok("get_security_context")) == [7]


@pytest.mark.parametrize(
    ("tag", "given", "version"),
    [
        ("R_2_6_0", None, "2.6.0"),
        ("widget-1.4rc1", None, "1.4rc1"),
        ("V20000512", None, "1.0"),
        ("nightly", "1.7", "1.7"),
    ],
)
async def test_the_version_comes_from_the_tag_unless_the_config_gives_it(repository, tag, given, version):
    repository.commit("More", FIXED, tag=tag)

    assert (await context_at(repository, tag, cve(1), version=given))["version"] == version


async def test_a_change_of_the_store_is_filtered_too(repository, trial):
    async with history_agent(repository, ref="v1.1", store=store_with(cve(3))) as agent:
        assert ids(await agent.ok("search_vulnerabilities", query="parser")) == ["CVE-2099-0003"]
        store_with(trial.past, trial.live)
        found = await agent.ok("search_vulnerabilities", query="parser")

    assert sorted(ids(found)) == ["CVE-2099-0001", "CVE-2099-0003"]


def test_doctor_tells_the_operator_what_is_shown_and_withheld(repository, trial):
    similar = widget_cve(3, "1.2", product="libwidget")
    config = saved(history_config(repository, ref="v1.1", store=store_with(trial.past, trial.live, similar)))

    report = aptl("doctor", config).stdout

    assert "widget, version 1.1" in report
    assert "shown        CVE-2099-0001\n" in report
    assert "This version is not provably past it: CVE-2099-0002" in report
    assert "libwidget. Their CVEs are shown as other products'" in report
    assert "no fair trial" in aptl("doctor", saved(history_config(repository))).stdout
    assert (
        "Look at history.ref" in aptl("doctor", saved(history_config(repository, ref="main")), code=1).stdout
    )
