"""`access import` adds a whole class from a roster, as spreadsheets save it, or adds no one."""

import json
from pathlib import Path

import pytest

from aptl_mcp_common.serving.access.file import read_grants
from aptl_mcp_common.serving.access.grants import token_hash
from support.classroom import access, add
from support.command import saved
from support.shared_lab import IDLE_API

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
        "Email,teacher@x.test\n" + table(),
        "Autumn class,,,\n,,,\n" + table() + ",,,\n\n",
        table().replace("blue wazuh", '"blue, wazuh"').replace("yes", "TRUE"),
        table().replace("name,servers,read_only,RED_SSH_PORT", "Name,Server,Read-only,Red SSH port"),
        table().replace(",red,", ",Red,"),
        table().replace("2101", "2101.0").replace("yes", "1.0"),
        table(";").replace("2101", "2101,00"),
        table().replace("2101", "2.101E+03"),
        table(rows=[*ROWS[:2], ROWS[0], ROWS[2]]),
        table(rows=[[*row, extra] for row, extra in zip(ROWS, ["Full name", "Zoë", '"B, C"'], strict=True)]),
    ],
)
def test_a_roster_is_read_as_spreadsheets_save_it(content):
    imported(content)

    assert rights() == CLASS


EXPORTS = {
    "typed": "name\nZoë Ames\nSeán O'Brien\n",
    "Moodle": '"First name","Last name","Email address",Groups\n'
    "Zoë,Ames,za@x.test,A\nSeán,O'Brien,so@x.test,\n",
    "Blackboard": '"Last Name"\t"First Name"\t"Username"\nAmes\tZoë\tza\nO\'Brien\tSeán\tso\n',
    "Brightspace": "OrgDefinedId,Username,Last Name,First Name,End-of-Line Indicator\n"
    "#1,#za,Ames,Zoë,#\n#2,#so,O'Brien,Seán,#\n",
    "Canvas": "Student,ID,SIS User ID,SIS Login ID,Section,Quiz (1),Quiz (1)\n,,,,,Manual Posting\n"
    '    Points Possible,,,,,10\n"Ames, Zoë",1,,za,A,9\n"O\'Brien, Seán",2,,so,A\n"Student, Test",3,,9f,A\n',
    "Canvas with split names": "LastName,FirstName,ID,SIS Login ID,Section,Quiz (1)\n,,,,,Manual Posting\n"
    "    Points Possible,,,,,10\nAmes,Zoë,1,za,A,9\nO'Brien,Seán,2,so,A\nStudent,Test,3,9f,A\n",
    "Google Classroom": "Last Name,First Name,Email Address,Quiz\nDate,,,9/12/2026\nPoints,,,10\n"
    "Ames,Zoë,za@x.test,9\nO'Brien,Seán,so@x.test,\n",
    "Moodle's quiz report": "Surname,First name,Email address,Grade/2.00\n"
    "Ames,Zoë,za@x.test,2\nO'Brien,Seán,so@x.test,1\nOverall average,,,1.5\n",
    "Moodle in German": "Vorname,Nachname,E-Mail-Adresse\nZoë,Ames,za@x.test\nSeán,O'Brien,so@x.test\n",
    "Moodle in Spanish": 'Nombre,Apellido(s),"Dirección de correo"\nZoë,Ames,za@x.test\nSeán,O\'Brien,\n',
    "Blackboard with a preview": "Last Name,First Name,Username\nAmes,Zoë,za\nO'Brien,Seán,so\n"
    "Roth_PreviewUser,Jan,jr_previewuser\n",
    "Brightspace with a column added": "Username,Last Name,First Name,End-of-Line Indicator,RED_SSH_PORT\n"
    "#za,Ames,Zoë,#,2101\n#so,O'Brien,Seán,#,2102\n",
}


@pytest.mark.parametrize("platform", EXPORTS)
def test_each_student_of_a_class_list_gets_a_name_and_a_handout_that_says_whose_it_is(platform):
    printed = imported(EXPORTS[platform], "--server", "red").stdout

    assert list(rights()) == ["zoe-ames", "sean-obrien"]
    assert "Zoë" in printed
    assert "Seán" in Path("handouts/sean-obrien/whose.txt").read_text()


def test_any_name_gives_a_safe_and_distinct_callers_name():
    imported(
        "name,email\nLi Wei,a@x.test\nLi Wei,b@x.test\n../up,\nИван Петров,\n,c.d@x.test\n", "--server", "red"
    )
    first, second, *others = rights()

    assert (first[:7], second[:7], others) == ("li-wei-", "li-wei-", ["up", "ivan-petrov", "c-d"])
    assert "b@x.test" in Path("handouts", second, "whose.txt").read_text()


def test_a_server_of_ones_own_is_known_by_its_path_or_from_the_access_file():
    add("earlier", server="elsewhere")
    imported(f"name,servers\na,{saved(IDLE_API).name}\nb,elsewhere\n")

    assert [one["servers"] for one in rights().values()] == [["elsewhere"], ["idle"], ["elsewhere"]]


def test_no_handout_sends_its_token_in_the_clear_unless_the_network_is_said_to_protect_it():
    plain = ["--url", "http://lab.example/mcp"]

    assert "--protected-network" in imported(table(), *plain, code=1).stderr
    assert not Path("handouts").exists()
    imported(table(), *plain, "--protected-network")


def test_flags_fill_what_the_rows_leave_empty():
    imported(
        "name,servers\na,\nb,wazuh\n", "--server", "red", "--approve", "run_command", "--client", "codex"
    )

    assert {name: (one["servers"], one["approve"]) for name, one in rights().items()} == {
        "a": (["red"], ["run_command"]),
        "b": (["wazuh"], ["run_command"]),
    }
    assert Path("handouts/a/codex.toml").exists()


def test_an_empty_cell_is_filled_by_a_flag_or_an_env_file_for_the_students_who_need_it():
    saved(b"RED_SSH_PORT=2102\n", "own.env")
    imported(table() + "red-2,red,,\n", "--set", "RED_SSH_PORT=22")
    imported("name,servers,RED_SSH_PORT,env_file\nred-3,red,,own.env\nblue-2,wazuh,,\n")

    assert {name: one["values"] for name, one in rights().items() if "values" in one} == {
        "red-1": {"RED_SSH_PORT": "2101"},
        "red-2": {"RED_SSH_PORT": "22"},
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table() + "red-2,red,,\n", "line 4: red-2 has no RED_SSH_PORT"),
        ("name,servers,OWN_HOST\na,*,a.test\nb,*,\n", "line 3: b has no OWN_HOST"),
        ("name,servers,env_file\na,red,own.env\nb,red,\n", "line 3: b has no env_file"),
        ("name,role\nann,student,late\nbob,student\n", "line 2: it has more cells"),
        (table() + "???,red,,\n", "line 4: it has no name"),
        ('name,servers,notes\na,red,"late\nb,red,\n', "line 2: a quote is never closed"),
        ('name,servers\n"Al,red\nBo",red\n', "line 2: its name has a line break"),
        (table() + "local,red,,\n", "line 4: the record uses the name local"),
        (table() + "Zoë Ames,red,,\n" * 2, "is also on line 4"),
        (table() + "red-2,wazhu,,\n", "line 4: There is no server 'wazhu'. Did you mean wazuh?"),
        (table() + "red-2,mars,,\n", "line 4: There is no server 'mars'. For a config of your own"),
        ("name,servers,tools\na,wazuh,querry_alerts\n", "Did you mean query_alerts?"),
        (table() + "x" * 70_000, "line 4: it is longer than the limit"),
        (table() + "\n" * 30_000, "limit of 20,000 lines"),
        (table() + "RED-1,red,,2102\n", "line 4: RED-1 is also on line 2"),
        (table() + "red-2,,,\n", "line 4: red-2 has no servers"),
        (table() + "red-2,red,maybe,\n", "line 4: read_only should be yes or no"),
        (table() + 'red-2,red,,"2,102"\n', "comes from RED_SSH_PORT"),
        (table() + "red-2,red,,2.10E+03\n", "line 4: RED_SSH_PORT is 2.10E+03, so a spreadsheet has rounded"),
        ("name;Student ID;servers\na;2,02601E+11;wazuh\n", "line 2: Student ID is 2,02601E+11, so a"),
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
