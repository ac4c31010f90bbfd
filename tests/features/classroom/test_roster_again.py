"""Between classes: a roster that is imported again, and `access revoke --all`."""

import json
from pathlib import Path

import pytest

from aptl_mcp_common.serving.access.file import read_grants
from aptl_mcp_common.serving.access.grants import token_hash
from support.agent import config_with
from support.classroom import access, add, events, full_access_disk
from support.command import saved

WEEK_1 = "name,servers,RED_SSH_PORT\nann,red,2101\nbo,red,2102\ncy,wazuh,\n"


def imported(content, *flags, file="roster.csv", code=0):
    return access("import", saved(content.encode(), file), *flags, code=code)


def tokens():
    return {name: grant.token_sha256 for name, grant in read_grants(Path("access.json")).items()}


def files():
    paths = [*Path().glob("access.json*"), *Path("handouts").rglob("*")]
    return {path: path.is_dir() or path.read_bytes() for path in paths}


def handed(name):
    return token_hash(Path("handouts", name, "token.txt").read_bytes().strip())


@pytest.mark.parametrize("file", ["roster.csv", "week-2.csv"])
def test_those_who_stay_keep_their_tokens_and_the_rest_follows_the_roster(file):
    add("by-hand")
    imported(WEEK_1, "--approve", "*")
    access("pause", "--all")
    before, handouts = tokens(), {path: one for path, one in files().items() if "ann" in path.parts}

    printed = imported("name,servers,RED_SSH_PORT\ndi,red,2104\ncy,wazuh,\nAnn,red,2105\n", file=file).stdout

    grants = read_grants(Path("access.json"))
    assert tokens() == {name: before[name] for name in ("by-hand", "ann", "cy")} | {"di": handed("di")}
    assert (grants["ann"].values, grants["ann"].paused_with_class) == ({"RED_SSH_PORT": "2105"}, True)
    assert grants["ann"].paused
    assert "APTL_MCP_TOKEN is paused" in access("list").stdout
    assert handouts.items() <= files().items()
    assert printed.splitlines()[:-1] == [
        "Added 1: di.",
        "Kept the tokens of 2.",
        "  approve is removed for 2: cy, ann.",
        "  RED_SSH_PORT is now 2105 for 1: ann.",
        "Revoked 1: bo.",
    ]
    assert [details for _, _, details in events("access.revoke")] == [{"name": "bo"}]


def test_the_same_roster_again_changes_nothing():
    imported(WEEK_1)
    before = Path("access.json").read_bytes()

    assert imported(WEEK_1).stdout == "Kept the tokens of 3.\n"
    assert (Path("access.json").read_bytes(), json.loads(before)["version"]) == (before, 2)


@pytest.mark.parametrize(
    ("rows", "file"), [("di,red,2104", "roster.csv"), ("ann,red,2109", "correction.csv")]
)
def test_another_class_or_a_correction_revokes_no_one(rows, file):
    imported(WEEK_1)
    before = tokens()

    assert "bo, cy." in imported(f"name,servers,RED_SSH_PORT\n{rows}\n", file=file).stdout
    assert before.items() <= tokens().items()
    assert "Revoked 1: ann." in imported(WEEK_1.replace("ann,red,2101\n", "")).stdout


@pytest.mark.parametrize(
    ("later", "stays", "callers"),
    [
        ("name,email\nLi Wei,A@x.test\nLi Wei,b@x.test", True, 2),  # a namesake joins
        ("name,email\nLi Wei-Ames,a@x.test", True, 1),
        ('name,student id\n"Wei, Li",17', True, 1),  # another platform's export
        ("name,email\nLi Wei,b@x.test", False, 1),  # a namesake takes the place
        ("name,email\nli-wei,b@x.test", False, 1),
    ],
)
def test_a_token_follows_the_person_and_not_the_name(later, stays, callers):
    imported("name,email\nLi Wei,a@x.test\nZoë Ames,z@x.test\n", "--server", "red")
    before = tokens()

    imported(later.replace("\n", "\nZoë Ames,\n", 1), "--server", "red")

    after = tokens()
    assert after.pop("zoe-ames") == before["zoe-ames"]
    assert (after.get("li-wei") == before["li-wei"], len(after)) == (stays, callers)
    assert after == {name: handed(name) for name in after}


def test_a_class_that_an_earlier_release_imported_is_known_by_its_handouts():
    imported(WEEK_1)
    Path("access.json.rosters").unlink()
    before = tokens()

    imported(WEEK_1.replace("bo,red,2102\n", ""))

    assert tokens() == {name: before[name] for name in ("ann", "cy")}


def test_a_caller_that_was_made_by_hand_under_a_students_name_is_not_the_rosters():
    imported(WEEK_1)
    access("revoke", "bo")
    add("bo")
    before = tokens()

    assert "already has bo" in imported(WEEK_1, code=1).stderr
    imported(WEEK_1.replace("bo,red,2102\n", ""))
    assert tokens() == before


def test_revoking_all_leaves_the_instructors_and_the_next_import_gives_new_tokens():
    imported(WEEK_1)
    add("by-hand")
    add("teacher", "--instructor")
    before = tokens()

    printed = access("revoke", "--all").stdout

    assert list(tokens()) == ["teacher"]
    assert printed.startswith("Revoked: ann, bo, cy, by-hand.\nInstructors keep their access: teacher.")
    assert access("revoke", "--all").stdout.startswith("Revoked: no one.")
    imported(WEEK_1)
    assert tokens()["ann"] == handed("ann") != before["ann"]


def test_revoking_takes_names_or_all_and_one_wrong_name_revokes_no_one():
    imported(WEEK_1)

    access("revoke", code=2)
    access("revoke", "ann", "--all", code=2)
    assert "Did you mean bo?" in access("revoke", "ann", "boo", code=1).stderr
    assert access("revoke", "ann", "bo").stdout == "Revoked: ann, bo.\n"


def test_an_import_that_cannot_be_saved_leaves_every_file_as_it_was(monkeypatch):
    imported(WEEK_1)
    access("revoke", "bo")
    before = files()

    with full_access_disk(monkeypatch):
        assert "No space left" in imported(WEEK_1.replace("cy", "di"), code=1).stderr

    assert files() == before


def test_a_spreadsheets_format_of_numbers_changes_no_student_and_no_version(caplog):
    config = saved(config_with(api={"baseUrl": "https://lab.example:${PORT}/v${VERSION}"}))
    imported(f"name,id,servers,PORT,VERSION\nZoë Ames,1001,{config},8443,2\n")
    before = tokens()

    imported(f"name,id,servers,PORT,VERSION\nZoë Ames,1001.0,{config},8443.0,2.0\n")

    assert tokens() == before
    assert read_grants(Path("access.json"))["zoe-ames"].values == {"PORT": "8443", "VERSION": "2.0"}
    assert "VERSION keeps its value 2.0 as it is" in caplog.text


def test_no_variable_takes_a_number_that_a_spreadsheet_has_rounded():
    config = saved(config_with(api={"baseUrl": "https://lab.example/${TENANT}"}))
    roster = f"name,servers,TENANT,Phone\nann,{config},2.101E+03,4.47001E+11\n"
    imported(roster)

    refusal = imported(roster.replace("2.101E+03", "2.02601E+11"), code=1).stderr

    assert "line 2: TENANT is 2.02601E+11, so a spreadsheet has rounded it" in refusal
    assert read_grants(Path("access.json"))["ann"].values == {"TENANT": "2101"}
