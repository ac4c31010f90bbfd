"""`access import` adds a whole class from a roster, as spreadsheets save it, or adds no one."""

import json
from pathlib import Path

import pytest

from aptl_mcp_common.access.file import read_grants
from aptl_mcp_common.access.grants import token_hash
from support.classroom import access, add
from support.command import saved

ROWS = [
    ["name", "servers", "read_only", "RED_SSH_PORT"],
    ["red-1", "red", "", "2101"],
    ["blue-1", "blue wazuh", "yes", ""],
]
CLASS = {
    "red-1": {"servers": ["red"], "tools": ["*"], "read_only": False, "values": {"RED_SSH_PORT": "2101"}},
    "blue-1": {"servers": ["blue", "wazuh"], "tools": ["*"], "read_only": True},
}


def table(delimiter=",", end="\n", rows=ROWS):
    return "".join(delimiter.join(row) + end for row in rows)


def imported(content, *flags, code=0):
    roster = saved(content if isinstance(content, bytes) else content.encode(), "roster.csv")
    return access("import", roster, "--url", "https://lab.example/mcp", *flags, code=code)


def rights():
    return {name: grant.rights() for name, grant in read_grants(Path("access.json")).items()}


def test_each_student_gets_a_private_token_and_a_ready_entry():
    printed = imported(table()).output

    for name, grant in read_grants(Path("access.json")).items():
        folder = Path("handouts", name)
        token = (folder / "token.txt").read_text().strip()
        entry = json.loads((folder / "claude-code.json").read_text())["mcpServers"]["aptl"]
        assert token_hash(token.encode()) == grant.token_sha256
        assert (entry["url"], entry["headers"]) == (
            "https://lab.example/mcp",
            {"Authorization": f"Bearer {token}"},
        )
        assert token not in printed
        assert not [path for path in (folder, *folder.iterdir()) if path.stat().st_mode & 0o077]
    assert rights() == CLASS


@pytest.mark.parametrize(
    "content",
    [
        table(";", "\r\n").encode("utf-8-sig"),
        table("\t", "\r\n").encode("utf-16"),
        table(end="\r"),
        table(", ", ",,\n"),
        "sep=;\n" + table(";"),
        "Autumn class,,,\n,,,\n" + table() + ",,,\n\n",
        table().replace("blue wazuh", '"blue, wazuh"').replace("yes", "TRUE"),
        table().replace("name,servers,read_only,RED_SSH_PORT", "Name,Server,Read-only,Red SSH port"),
        table().replace(",red,", ",Red,"),
        table(rows=[*ROWS[:2], ROWS[0], ROWS[2]]),
        table(rows=[[*row, extra] for row, extra in zip(ROWS, ["Full name", "Zoë", '"B, C"'], strict=True)]),
    ],
)
def test_a_roster_is_read_as_spreadsheets_save_it(content):
    imported(content)

    assert rights() == CLASS


def test_flags_fill_what_the_rows_leave_empty():
    imported(
        "name,servers\na,\nb,wazuh\n", "--server", "red", "--approve", "run_command", "--client", "codex"
    )

    assert {name: (one["servers"], one["approve"]) for name, one in rights().items()} == {
        "a": (["red"], ["run_command"]),
        "b": (["wazuh"], ["run_command"]),
    }
    assert Path("handouts/a/codex.toml").exists()


def test_a_student_without_a_value_is_reported(caplog):
    imported(table() + "red-2,red,,\n")

    assert [record.getMessage()[:25] for record in caplog.records] == ["red-2 has no RED_SSH_PORT"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table() + "Zoë Ames,red,,\n", "line 4: 'Zoë Ames' cannot be a caller's name"),
        (table() + "../up,red,,\n", "line 4: '../up' cannot be"),
        (table() + "RED-1,red,,2102\n", "line 4: RED-1 is also on line 2"),
        (table() + "red-2,,,\n", "line 4: red-2 has no servers"),
        (table() + "red-2,red,maybe,\n", "line 4: read_only should be yes or no"),
        (table() + 'red-2,red,,"2,102"\n', "comes from RED_SSH_PORT"),
        (table() + "red-2,red,blue,no,2102\n", "line 4: it has more cells"),
        (table() + "earlier,red,,2102\n", "already has earlier"),
        (table() + "taken,red,,2102\n", "Choose another --out"),
        (table().replace("_PORT", "_PROT"), "Did you mean RED_SSH_PORT?"),
        (table().replace("read_only", "read onyl"), "Did you mean read_only?"),
        (table().replace("read_only", "Servers"), "servers appears twice"),
        ("name,servers,expires\na,red,01/02/2040\n", "line 2: '01/02/2040' is no time"),
        (table(rows=ROWS[1:]), "no row has the heading name"),
        (table(rows=ROWS[:1]), "0 rows"),
        (("Zoë\n" + table()).encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_one_faulty_row_adds_no_one(content, cause):
    add("earlier")
    Path("handouts/taken").mkdir(parents=True)

    assert cause in imported(content, code=1).stderr
    assert list(rights()) == ["earlier"]
    assert [path.name for path in Path("handouts").iterdir()] == ["taken"]
