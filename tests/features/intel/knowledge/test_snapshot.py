import itertools
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from aptl_mcp_common.features.intel.knowledge.snapshot.product import Product
from aptl_mcp_common.features.intel.knowledge.snapshot.ranges import listed_in
from aptl_mcp_common.features.intel.knowledge.snapshot.versions import compare, parse_version
from support.catalogues import cve, ids, kev, knowledge_agent, store_with

SNAPSHOT = {"product": "anvil", "version": "5.6.0"}


def span(version, status="affected", **keys):
    return {"version": version, "status": status, **keys}


def affecting(product, *versions, **keys):
    return [{"product": product, "versions": list(versions), **keys}]


def is_past(version, entries, description):
    return listed_in(entries, description).is_passed_by(version)


def changes(**statuses):
    return [{"at": at.strip("v").replace("_", "."), "status": status} for at, status in statuses.items()]


@pytest.mark.parametrize(
    ("versions", "last_withheld", "first_shown"),
    [
        ([span("5.6.0"), span("5.6.1")], "5.6.1", "5.6.2"),
        ([span("6.1")], "6.1.9", "6.2"),
        ([span("0", lessThan="2.0")], "2.0-rc1", "2.0.0"),
        ([span("0", lessThan="1.10")], "1.9", "v1.10"),
        ([span("1.0.1", lessThan="1.0.1g")], "1.0.1f", "1.0.1g"),
        ([span("1.0.2", lessThan="1.0.2za")], "1.0.2z", "1.0.2zb"),
        ([span("8.5p1", lessThanOrEqual="9.7p1")], "9.7p1", "9.7p2"),
        ([span("6.1", lessThan="6.1.*")], "6.1.99", "6.2"),
        ([span("2.2", lessThan="2.2")], "2.2", "2.3"),
        ([span("unspecified", lessThan="3.1")], "3.0.9", "3.1"),
        ([span(">= 3.0.0, < 3.0.5"), span("< 2.3.3")], "2.3.3", "3.0.5"),
        ([span("4.0 - 2.4")], "3.0", "4.1"),
        ([span(">= 32.0, < 3.0.5")], "9.7p1", "32.1"),
        ([span("0", lessThan="4.1.44.Final")], "4.1.44.CR1", "4.1.44"),
        ([span("0", lessThan="5.2.3")], "5.2.2.RELEASE", "5.2.3.RELEASE"),
        ([span("0", lessThan="1.2.3-hotfix1")], "1.2.3", "1.2.3-hotfix2"),
        ([span("0", lessThan="V2.0 SP1")], "2.0", "2.0-sp1"),
        ([span("1.0.2zx")], "1.0.2zx", "1.0.2zy"),
        ([span("<= 1.4.2")], "1.4.2", "1.4.3"),
        ([span("All versions < V4.1")], "4.0", "4.1"),
        ([span("1.2.0 and prior")], "1.2.0", "1.2.1"),
        ([span("9.0.0.M1 to 9.0.9")], "9.0.9", "9.0.10"),
        ([span("1.0", lessThan="2.0"), span("3.0.0", "unknown")], "3.0.0", "3.0.1"),
        (
            [span("1", lessThan="*", changes=changes(v3="unaffected", v2="affected", v1_5="unaffected"))],
            "1.5",
            "3",
        ),
        ([span("1a2b3c", lessThan="4d5e6f", versionType="git"), span("0", lessThan="2.0")], "1.0", "2.0"),
    ],
)
def test_a_range_is_passed_at_its_end(versions, last_withheld, first_shown):
    entries = affecting("anvil", *versions)

    assert not is_past(parse_version(last_withheld), entries, "")
    assert is_past(parse_version(first_shown), entries, "")


@pytest.mark.parametrize(
    "entries",
    [
        [],
        affecting("anvil"),
        *(
            affecting("anvil", span(text))
            for text in ("n/a", "all", "*", "0", ">= 1.0", "1.0 and later", "1.0+", "1.0-latest", "4d5e6f")
        ),
        affecting("anvil", span("1.0", lessThan="*")),
        affecting("anvil", span("1.0", lessThan="unspecified")),
        affecting("anvil", span("1.0", lessThan="*", changes=changes(v2="unaffected", v3="affected"))),
        affecting("anvil", span("1234", lessThan="5678", versionType="git")),
        affecting("anvil", span("1.0", lessThan="2.0"), span("soon")),
        affecting("anvil", span("1.0", lessThan="2.0"), defaultStatus="affected"),
        affecting("anvil", span("1.0", "unaffected")),
    ],
)
def test_an_unknown_range_is_never_passed(entries):
    assert not is_past(parse_version("99999.0"), entries, "")


@pytest.mark.parametrize("prose", ["Anvil through 2.0.0 has", "before version 2.1", "2.0.0 and earlier"])
def test_a_description_that_names_a_later_version_extends_the_range(prose):
    assert not is_past(parse_version("2.0.0"), affecting("anvil", span("0", lessThan="2.0.0")), prose)


@pytest.mark.parametrize(
    "ascending",
    [
        "1.2.3.Alpha1 1.2.3.Beta2 1.2.3.M1 1.2.3.CR1 1.2.3-SNAPSHOT 1.2.3.Final 1.2.3.SP1 1.2.10.Final",
        "5.0.0.BUILD-SNAPSHOT 5.0.0.RELEASE 5.0.0.SP2",
        "9.4.44.RC1 9.4.44 9.4.44.v20210927 9.4.44.v20211001",
        "2.0.dev1 2.0a1 2.0rc1.dev2 2.0rc1 2.0 2.0+local 2.0.post1 2.0.post10",
        "1.0.0-alpha.2 1.0.0-alpha.10 1.0.0-alpha.beta 1.0.0-canary.3 1.0.0-rc.1 1.0.0",
        "1.0.2-beta1 1.0.2 1.0.2a 1.0.2z 1.0.2za",
        "9.7rc1 9.7 9.7p2 9.7p10",
        "1.2~rc1 1.2 1.2-1ubuntu2 1.2-1ubuntu2.1",
        "7.0.10-7 7.0.10-45 7.0.11-0",
    ],
)
def test_versions_compare_as_their_ecosystem_compares_them(ascending):
    versions = [*map(parse_version, ascending.split())]

    for lower, higher in itertools.combinations(versions, 2):
        assert (compare(lower, higher), compare(higher, lower)) == (-1, 1), (lower, higher)


@pytest.mark.parametrize("other", ["1.2.3-4", "1.2.3-jre", "1.2.3-hotfix1"])
def test_a_suffix_that_ecosystems_order_differently_proves_nothing(other):
    assert compare(parse_version("1.2.3"), parse_version(other)) is None


async def is_shown(text, version):
    store = store_with(cve(1, text, affected=affecting("n/a", span("n/a"))))
    async with knowledge_agent(store, snapshot={"product": "anvil", "version": version}) as agent:
        return (await agent.call("get_cve", cve_id="CVE-2099-0001"))["success"]


@pytest.mark.parametrize(
    ("text", "last_withheld", "first_shown"),
    [
        ("The Anvil package before 2.20.0 for Python mishandles HTTP/3.0.", "2.19.1", "2.20.0"),
        ("A flaw in libforge (aka Anvil) before 2.4.3. Version 2.4.3 has a patch.", "2.4.2", "2.4.3"),
        ("Anvil 1.x through 1.9 and 2.x before 2.3 has a flaw.", "2.2", "2.3"),
        ("Anvil before 3.3.0 SR4 has a flaw.", "3.3.0", "3.3.1"),
        ("Anvil before 2.0.0-rc.2 has a flaw.", "2.0.0-rc.1", "2.0.0-rc.2"),
        ("Anvil before 1.2 has a flaw. Version 2.0 is also affected.", "2.0.5", "2.1"),
        ("Anvil before 1.2, as used in Rocket before 7.0, has a flaw.", "6.9", "7.0"),
    ],
)
async def test_a_record_with_no_ranges_is_read_from_its_words(text, last_withheld, first_shown):
    assert not await is_shown(text, last_withheld)
    assert await is_shown(text, first_shown)


@pytest.mark.parametrize(
    "text",
    [
        "Anvil through 2.5 has a flaw.",
        "Anvil 2.5 and below has a flaw.",
        "Anvil 2.5, as used in Rocket before 3.0, has a flaw.",
        "Anvil before 1.2, and 2.x, has a flaw.",
        "Anvil before 1.2 and 7 has a flaw.",
        "Anvil before 1.2, and possibly other versions, has a flaw.",
        "Anvil before 1.2 has a flaw, as do 2.0 and later.",
        "Anvil before 2019-05-01 has a flaw.",
        "Anvil before 8.2.0 Fix Pack 5 has a flaw.",
        "Anvil before 2.0 SP1 Patch 3 has a flaw.",
        "Anvil before 1.2.3 (build 456) has a flaw.",
        "Anvil before 8.8.15 Patch-30 has a flaw.",
        "Anvil before 2.0 (inclusive) has a flaw.",
        "Anvil version =< 2.0 has a flaw.",
        "Anvil before 1.5 and the master branch has a flaw.",
        "Anvil before 1.5 on Linux, and any version on Windows, has a flaw.",
        "Anvil before 1.5 has a flaw, as have its unstable builds since 2.0.",
        "The Gallery plugin for Anvil before 1.2 has a flaw.",
    ],
)
async def test_words_that_name_no_last_fix_of_the_product_show_nothing(text):
    assert not await is_shown(text, "99999.0")


@pytest.mark.parametrize(
    ("name", "entry", "same"),
    [
        ("xz", {"product": "XZ Utils"}, True),
        ("xz", {"product": "Some Linux 9", "package": "xz"}, True),
        ("tomcat", {"vendor": "Apache Software Foundation", "product": "Apache Tomcat"}, True),
        ("Apache Tomcat", {"vendor": "Apache Software Foundation", "product": "Tomcat"}, True),
        ("log4j", {"package": "org.apache.logging.log4j:log4j-core"}, True),
        ("nodejs", {"product": "Node.js"}, True),
        ("httpd", {"product": "Web Server", "repo": "https://example.org/apache/httpd.git"}, True),
        ("confluence", {"product": "Confluence Data Center and Server"}, True),
        (
            "Exchange Server",
            {"vendor": "Microsoft", "product": "Microsoft Exchange Server 2019 Update 12"},
            True,
        ),
        ("exchange", {"product": "Exchange Reporter Plus"}, False),
        ("git", {"product": "Linux", "repo": "https://git.kernel.org/pub/scm/git/stable/linux.git"}, False),
        ("git", {"product": "GitLab"}, False),
        ("git", {"product": "git-lfs"}, False),
        ("wordpress", {"product": "A Gallery for WordPress"}, False),
    ],
)
def test_a_product_is_known_by_its_spellings(name, entry, same):
    assert Product([name]).is_listed_in(entry) is same
    assert not same or Product([name]).may_be_in(json.dumps(entry))


@pytest.mark.parametrize(
    ("name", "text", "entry"),
    [
        ("Linux kernel", "A flaw.", {"vendor": "linux", "product": "kernel"}),
        ("linux", "A flaw.", {"product": "Some OS", "cpes": ["cpe:2.3:o:linux:kernel:*"]}),
        ("Linux kernel", "A flaw.", {"product": "Some OS", "packageName": "kernel"}),
        ("kernel", "A flaw.", {"vendor": "Linux", "product": "Linux"}),
        ("Linux kernel", "A flaw in the Linux kernel through 6.6.8.", {"product": "n/a"}),
        ("Anvil core", "A flaw.", {"vendor": "Anvil", "product": "Core"}),
        ("anvil", "A flaw.", {"packageName": "anvil/core"}),
        ("anvil", "Anvil has a flaw.", {"vendor": "Acme", "product": "core"}),
        ("anvil", "Anvil Utils before 7.1 has a flaw.", {"product": "n/a"}),
        ("anvilutils", "A flaw.", {"product": "Anvil Utils"}),
        ("Anvil Core Engine", "Anvil Core Engine 7.1 has a flaw.", {"product": "n/a"}),
        ("Anvil Server", "A flaw.", {"product": "Anvil Data Center"}),
        ("anvil", "Anvil Server and Data Center before 7.1 has a flaw.", {"product": "n/a"}),
        ("Anvil2", "A flaw.", {"product": "Anvil"}),
        ("Acme Anvil", "Acme Anvil has a flaw.", {"product": "Some OS", "packageName": "anvil"}),
    ],
)
async def test_an_optional_word_on_one_side_never_shows_a_cve(name, text, entry):
    others = [{"vendor": "Rocket", "product": "core"}, {"product": "Rocket Utils"}]
    store = store_with(
        [cve(1, text, affected=[entry, {"product": "Some OS"}]), cve(2, "A flaw.", affected=others)]
    )

    async with knowledge_agent(store, snapshot={"product": name, "version": "5.15"}) as agent:
        assert ids(await agent.ok("search_cves", query="flaw")) == ["CVE-2099-0002"]


def build_store(*, with_flaws):
    """Build a store in which the product's unfixed flaws were either published or never published."""

    def if_published(*values):
        return list(values) if with_flaws else []

    weakness = [{"descriptions": [{"cweId": "CWE-9001"}]}]
    technique = {
        "type": "attack-pattern",
        "id": "technique",
        "name": "Supply Chain",
        "description": " ".join(
            ["Code is altered.", *if_published("A backdoor in Anvil did so."), "Anvil is a tool."]
        ),
        "kill_chain_phases": [{"kill_chain_name": "mitre-attack", "phase_name": "initial-access"}],
        "external_references": [{"source_name": "mitre-attack", "external_id": "T9001", "url": ""}],
    }
    uses = [
        {
            "type": "relationship",
            "relationship_type": "uses",
            "source_ref": "a",
            "target_ref": "technique",
            "description": text,
        }
        for text in ["A group altered a parser.", *if_published("A group used cve-2099-0010 on a parser.")]
    ]
    cves = [
        cve(
            1,
            "An old parser flaw.",
            affected=affecting("Anvil", span("0", lessThan="5.6.0")),
            problemTypes=weakness,
        ),
        cve(
            2,
            " ".join(["A parser backdoor in Rocket.", *if_published("It resembles CVE-2099-0010.")]),
            affected=affecting("Rocket", span("9.9")),
            references=if_published({"url": "https://example.org/cve_2099_0010"}),
        ),
        cve(3, " ".join(["Withdrawn.", *if_published("Duplicate of CVE-2099-0010.")]), state="REJECTED"),
        *(cve(n, "Some other flaw.") for n in range(4, 10)),
        *if_published(
            cve(10, "A parser backdoor.", affected=affecting("Anvil", span("5.6.0")), problemTypes=weakness),
            cve(11, "A later flaw.", affected=affecting("Anvil", span("7.0")), updated="2099-12-01T00:00:00"),
            cve(12, "Anvil has a parser flaw.", affected=affecting("n/a", span("n/a"))),
            cve(13, "A flaw in its library.", affected=affecting("libforge", span("5.6.0"))),
            cve(15, "Anvil before 5.7 has a flaw.", affected=[{"product": "n/a"}, {"product": "Some Linux"}]),
        ),
    ]
    exploited = kev((2, "Acme", "Rocket"), *if_published((10, "Acme", "Anvil"), (14, "Acme", "Anvil")))
    bundle = {"type": "bundle", "objects": [technique, *uses]}
    return store_with(cves, exploited, bundle, store=f"{with_flaws}.db")


CALLS = [
    ("index_status", {}),
    *(("get_entry", {"id": f"CVE-2099-{n:04}"}) for n in range(1, 16)),
    ("get_entry", {"id": "T9001"}),
    *(
        (tool, {"query": query})
        for tool in ("search_cves", "search_knowledge")
        for query in ("anvil", "parser backdoor", "CVE-2099-0010", "CVE-2099-0003", "resembles", "flaw")
    ),
    ("search_cves", {"query": "vulnerability", "kev": True}),
    ("search_cves", {"query": "flaw", "product": "anvil"}),
]


async def replies(store, **block):
    async with knowledge_agent(store, **block) as agent:
        answered = [json.dumps(await agent.call(tool, **given)) for tool, given in CALLS]
    return [re.sub(r"T\d\d:\d\d:\d\dZ", "", reply) for reply in answered]  # when each was imported


async def test_every_reply_is_that_of_a_store_which_never_had_the_flaws():
    full_store, expected = build_store(with_flaws=True), await replies(build_store(with_flaws=False))
    before = full_store.read_bytes()

    assert await replies(full_store, snapshot={**SNAPSHOT, "aliases": ["libforge"]}) == expected
    assert await replies(full_store) != expected
    assert full_store.read_bytes() == before


async def test_a_cve_imported_later_is_withheld_too():
    async with knowledge_agent(store_with(cve(1)), snapshot=SNAPSHOT) as agent:
        assert ids(await agent.ok("search_cves", query="parser")) == ["CVE-2099-0001"]
        store_with(cve(2), cve(1, affected=affecting("Anvil", span("5.6.0")), updated="2099-04-01T00:00:00"))

        assert ids(await agent.ok("search_cves", query="parser")) == ["CVE-2099-0002"]


async def test_kevs_prose_decides_where_it_names_no_one_product():
    exploited = kev((1, "Acme", "Multiple Products"), (2, "Acme", "Rocket"))
    for entry in exploited["vulnerabilities"]:
        entry["shortDescription"] = "It is exploited through Anvil."

    async with knowledge_agent(store_with(exploited), snapshot=SNAPSHOT) as agent:
        assert ids(await agent.ok("search_cves", query="exploited")) == ["CVE-2099-0002"]


HOLDS_A_COPY = """
import sys
from pathlib import Path
from aptl_mcp_common.features.intel.knowledge.config import Snapshot
from aptl_mcp_common.features.intel.knowledge.snapshot.withholding import SnapshotView

with SnapshotView(Path(sys.argv[1]), Snapshot(product="anvil", version="1")).open_for_reading():
    print("copied", flush=True)
    input()
"""


def test_the_copy_has_no_name_so_a_killed_server_leaves_nothing(tmp_path):
    # Larger than SQLite's cache, so that the copy is on disk.
    store = store_with([cve(n, random.Random(n).randbytes(50_000).hex()) for n in range(40)])
    (folder := tmp_path / "temporary").mkdir()
    command, env = [sys.executable, "-c", HOLDS_A_COPY, store], {**os.environ, "SQLITE_TMPDIR": str(folder)}

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as server:
        assert server.stdout.readline() == b"copied\n"
        files = [str(one.readlink()) for one in Path(f"/proc/{server.pid}/fd").iterdir()]
        server.kill()

    assert [one for one in files if one.startswith(str(folder)) and one.endswith("(deleted)")]
    assert not list(folder.iterdir())


async def test_the_tools_neither_reveal_the_snapshot_nor_have_an_argument_for_it():
    store = store_with(cve(1, affected=affecting("Anvil", span("5.6.0"))))

    async with knowledge_agent(store, snapshot=SNAPSHOT) as filtered, knowledge_agent(store) as plain:
        assert (await filtered.tools(), filtered.client.instructions) == (
            await plain.tools(),
            plain.client.instructions,
        )
        assert (await filtered.ok("search_cves", query="parser"))["count"] == 0


@pytest.mark.parametrize("snapshot", [{"version": "${TRIAL_VERSION}"}, {"aliases": ["${TRIAL_VERSION}"]}])
async def test_a_snapshot_that_lacks_a_variable_answers_nothing(snapshot):
    async with knowledge_agent(store_with(cve(1)), snapshot=SNAPSHOT | snapshot) as agent:
        assert "TRIAL_VERSION" in (await agent.fails("search_cves", query="parser"))["error"]
