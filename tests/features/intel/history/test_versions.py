"""A CVE is shown once the ref has its fix, however the project tags and the record words it."""

import pytest

from support.catalogues import cve, store_with
from support.repositories import SITE, fixes_by_sha, history_agent, module, shown_cves, widget_cve

FIXED = {"parser.py": module(parse="x[:9]", split="x")}
UNNAMED = [{"vendor": "n/a", "product": "n/a", "versions": [{"version": "n/a", "status": "affected"}]}]


def in_words(text, *urls):
    return cve(1, text, affected=UNNAMED, references=[{"url": url} for url in urls])


async def shown_at(repository, record, *refs):
    """Return those of the refs at which the record is shown."""
    async with history_agent(repository, store=store_with(record)) as agent:
        return [ref for ref in refs if shown_cves(await agent.ok("get_security_context", ref=ref))]


@pytest.mark.parametrize(
    ("tags", "fixed_in"),
    [
        ("widget-1.2.3.CR1 widget-1.2.3.Final widget-1.2.4.Final", "1.2.3.Final"),
        ("v5.2.2.RELEASE v5.2.3.RELEASE v5.2.10.RELEASE", "5.2.3"),
        ("2.0 2.0.post1 2.1", "2.0.post1"),
        ("go1.20.9 go1.21.0 go1.21.1", "1.21.0"),
        ("7.0.10-7 7.0.10-45 7.0.11-0", "7.0.10-45"),
        ("v31.1-jre v32.0-jre v33.0-jre", "32.0-jre"),
    ],
)
async def test_tags_that_are_not_plain_have_versions(repository, tags, fixed_in):
    flawed, *fixed = tags.split()
    for tag in tags.split():
        repository.commit("Work", {"other.py": tag}, tag=tag)

    assert await shown_at(repository, widget_cve(1, fixed_in), flawed, *fixed) == fixed


async def test_a_project_that_only_counts_its_releases_has_versions(repository):
    repository.git("tag", "-d", "v1.0")
    for tag in "v254", "v255", "v256":
        repository.commit("Work", {"other.py": tag}, tag=tag)

    assert await shown_at(repository, widget_cve(1, "255"), "v254", "v255") == ["v255"]


@pytest.mark.parametrize("tag", ["3.0-branchpoint", "py3.8", "3.0.x"])
async def test_a_stray_tag_is_no_release(repository, tag):
    repository.commit("Work", {"other.py": ""}, tag=tag)

    assert await shown_at(repository, widget_cve(1, "1.1"), tag) == []


@pytest.mark.parametrize(
    ("text", "links_fix", "shown"),
    [
        ("Widget (aka python-widget) before 1.1 has a flaw.", False, ["v1.1"]),
        ("Widget 0.9 through 1.0 has a flaw.", True, ["v1.1"]),
        ("Widget 0.9 through 1.0 has a flaw.", False, []),
        ("In libgadget before 1.1, the parser has a flaw.", True, ["v1.1"]),
        ("Rocket before 1.0 has a flaw in a bundled parser.", True, []),
    ],
)
async def test_a_record_may_give_its_versions_only_in_words(repository, text, links_fix, shown):
    fix = repository.commit("Check the length", FIXED, tag="v1.1")
    record = in_words(text, f"{SITE}/commit/{fix}" if links_fix else f"{SITE}/issues/1")

    assert await shown_at(repository, record, "v1.0", "v1.1") == shown


@pytest.mark.parametrize(("fixed_in", "shown"), [("1.1", ["v1.1"]), ("0.5", [])])
async def test_the_projects_own_advisory_counts_under_any_name_if_it_names_a_release(
    repository, fixed_in, shown
):
    repository.commit("Check the length", FIXED, tag="v1.1")
    record = widget_cve(1, fixed_in, f"{SITE}/security/advisories/GHSA-aaaa-bbbb-cccc", product="Gadget")

    assert await shown_at(repository, record, "v1.0", "v1.1") == shown


async def test_a_higher_version_that_is_older_than_the_fixed_release_does_not_show_it(repository):
    repository.commit("Begin 2.0", {"other.py": ""}, tag="v2.0a1")
    repository.git("switch", "-qc", "stable", "v1.0")
    repository.commit("Check the length", FIXED, tag="v1.1")

    assert await shown_at(repository, in_words("Widget before 1.1 has a flaw."), "v2.0a1", "v1.1") == ["v1.1"]


@pytest.fixture
def merge(repository):
    """The merge into main of v2.0.1, which has a fix. The branch `old` starts at v1.0."""
    repository.git("branch", "old")
    repository.commit("Begin 2.0", {"other.py": ""}, tag="v2.0.0")
    repository.git("switch", "-qc", "stable")
    repository.commit("Check the length", FIXED)
    repository.commit("Release version 2.0.1", {"version.py": "2.0.1"}, tag="v2.0.1")
    repository.git("switch", "-q", "main")
    repository.git("merge", "--no-ff", "-qm", "Merge stable", "stable")
    sha = repository.head
    repository.git("switch", "-q", "old")
    return sha


def backport(repository, commit):
    repository.git("cherry-pick", "-x", commit)
    return repository.head


async def test_a_linked_merge_counts_at_the_release_that_it_merged_and_at_a_backport(repository, merge):
    repository.commit("Other work", {"more.py": "1"}, tag="v1.0.1")
    unreleased = backport(repository, "v2.0.1~1")
    repository.commit("Release", {"more.py": "2"}, tag="v1.0.2")
    record = widget_cve(1, "2.0.1", f"{SITE}/commit/{merge}")

    refs = "v1.0.1", unreleased, "v1.0.2", "v2.0.0", "v2.0.1"
    assert await shown_at(repository, record, *refs) == ["v1.0.2", "v2.0.1"]
    async with history_agent(repository, ref="v1.0.2", store=store_with(record)) as agent:
        fix = fixes_by_sha(await agent.ok("get_security_context"))[unreleased]
    assert (fix["cves"], fix["found_by"]) == (["CVE-2099-0001"], ["backport"])


@pytest.mark.parametrize("part", ["v2.0.1~1", "v2.0.2"])
async def test_a_backport_of_part_of_a_fix_shows_nothing(repository, merge, part):
    repository.git("switch", "-q", "stable")
    rest = repository.commit("Check the server too", {"server.py": module(serve="x[:9]")}, tag="v2.0.2")
    repository.git("switch", "-q", "old")
    backport(repository, part)
    repository.git("tag", "v1.0.1")
    record = widget_cve(1, "2.0.2", f"{SITE}/commit/{merge}", f"{SITE}/commit/{rest}")

    assert await shown_at(repository, record, "v1.0.1", "v2.0.2") == ["v2.0.2"]


@pytest.mark.parametrize(("old_fix", "shown"), [("1.0.1", ["v1.0.1", "v2.0.1"]), ("1.0.2", ["v2.0.1"])])
async def test_a_record_that_names_the_older_branch_decides_for_it(repository, merge, old_fix, shown):
    backport(repository, "v2.0.1~1")
    repository.git("tag", "v1.0.1")
    versions = [{"version": text, "status": "affected"} for text in (f"< {old_fix}", ">= 2.0.0, < 2.0.1")]
    affected = [{"product": "widget", "versions": versions}]
    record = widget_cve(1, "", f"{SITE}/commit/{merge}", affected=affected)

    assert await shown_at(repository, record, "v1.0", "v1.0.1", "v2.0.0", "v2.0.1") == shown
