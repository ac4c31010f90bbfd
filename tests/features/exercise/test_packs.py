"""A pack gives the debrief of its lab, and holds nothing that it does not need."""

import errno
import gzip
import json
import os
import shutil
import tempfile
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pytest

from aptl_mcp_common.features.exercise.packs.archive import write_archive
from aptl_mcp_common.features.exercise.packs.opening import open_pack
from aptl_mcp_common.features.exercise.sensors.sources import Reading
from aptl_mcp_common.serving.access.grants import new_token
from support.command import aptl, aptl_json, saved
from support.debriefing import RED, WEB1, Lab, at
from support.outside import shared_file
from support.packs import WEEK, Term, all_bytes, members_of, zipped

MARKER_LAB = Path(__file__).with_name("marker-lab")


def packed_like_the_lab(exercise, *flags):
    """Pack an exercise, and return the pack's debrief, which must be that of the lab."""
    expected = aptl_json("debrief", exercise, *flags)
    aptl("exercise", "pack", exercise, "--output", "pack.zip", *flags)
    report = aptl_json("debrief", "pack.zip")
    assert report | {"generated": None} == expected | {"generated": None}
    return report


@pytest.fixture
def term():
    term = Term()
    term.find(20, "blue-1", term.attack(10, "/admin/marker-one"))
    term.attack(30, "/admin/marker-two", is_seen=False)
    return term


def test_the_marker_lab():
    phases = json.loads((MARKER_LAB / "run1-truth.json").read_text())["phases"]
    start = datetime.fromtimestamp(phases["solo"], UTC).isoformat()
    saved({"name": "x", "start": start, "red": {"callers": ["local"], "addresses": RED}}, "exercise.json")
    saved(gzip.decompress((MARKER_LAB / "run1-record.jsonl.gz").read_bytes()), "record/calls.jsonl")
    alerts = shutil.copy(MARKER_LAB / "run1-eve.jsonl.gz", ".")

    report = packed_like_the_lab("exercise.json", "--record", "record", "--alerts", alerts)
    assert report["totals"]["all"]["verdicts"]["detected"] > 50


def test_the_wazuh_lab():
    shutil.copytree(
        shared_file("data/exercise/wazuh-lab"), ".", dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    Path().chmod(0o700)
    alerts = ("--alerts", "alerts.json", "--alerts", "archives.json.gz")

    assert packed_like_the_lab("exercise.json", "--record", "record", *alerts)["totals"]["all"]["actions"]
    assert (
        "is intact" in aptl("audit", "--verify", "--folder", "pack.zip", "--exercise", "exercise.json").stdout
    )


def test_every_shape_that_sensors_write(monkeypatch, tmp_path):
    cases = [one for one in shared_file("cases/sensors").glob("*/*.json") if one.name != "exercise.json"]
    completeness = set()
    for number, alerts in enumerate(cases):
        folder = tmp_path / str(number)
        folder.mkdir()
        for path in alerts.parent.iterdir():
            shutil.copyfile(path, folder / path.name)
        monkeypatch.chdir(folder)
        completeness.add(
            packed_like_the_lab("exercise.json", "--record", ".", "--alerts", alerts.name)["complete"]
        )
    assert completeness == {True, False}


def test_a_pack_needs_nothing_of_the_lab(term, monkeypatch, tmp_path):
    for name in ("blue-idle", "red-idle", "other-class"):
        aptl("access", "add", name, "--server", "*", "--access-file", "access.json")
    token_hash = json.loads(Path("access.json").read_text())["callers"]["blue-idle"]["token_sha256"]
    exercise = term.stop("week-1", 0)
    report = packed_like_the_lab(exercise, *Term.FLAGS, "--access-file", "access.json")
    shutil.rmtree("state")
    for name in ("alerts.json", "access.json", exercise):
        Path(name).unlink()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    assert aptl_json("debrief", Path("pack.zip").rename("renamed")) == report
    assert {one["caller"]: one["score"] for one in report["students"]} == {
        "red-1": None,
        "red-idle": None,
        "blue-1": 1,
        "blue-idle": 0,
    }
    assert not list(tmp_path.glob("aptl-pack-*"))
    assert Path("renamed").stat().st_mode & 0o777 == 0o600
    assert not [one for one in (token_hash, "other-class") if one.encode() in all_bytes("renamed")]


def test_a_pack_that_is_read_in_parts_gives_each_alert_and_its_damage_once(term, monkeypatch):
    for number in range(40):
        term.attack(100 + number * 5, f"/admin/marker-{number}")
    exercise = term.stop("week-1", 0, at_time=3600)
    lines = Path("alerts.json").read_text().splitlines(keepends=True)
    Path("alerts.json").write_text("".join([*lines[:20], "{torn\n", *lines[20:]]))
    monkeypatch.setattr("aptl_mcp_common.features.exercise.debrief.matching.intake.PART_BYTES", 1000)
    report = packed_like_the_lab(exercise, *Term.FLAGS)

    with open_pack(Path("pack.zip")) as material:
        readings = [Reading(part, lambda event: None) for part in material.sources[0].parts(1000)]
        for reading in readings:
            reading.run(0, 2**32)
    assert len(readings) > 5
    assert sum(one.events for one in readings) == report["sources"][0]["events"] > 40
    assert sum(one.damaged_places for one in readings) == 1


def test_audit_lists_the_calls_of_a_pack(term):
    listed = aptl("audit", "--folder", term.pack(term.stop("week-1", 0)), "--caller", "red-1").stdout

    assert ["marker-one" in line for line in listed.splitlines()] == [True, False]


def test_a_verdict_is_explained_from_a_pack_as_from_the_lab(term):
    exercise = term.stop("week-1", 0)
    explain = ("--explain", packed_like_the_lab(exercise, *Term.FLAGS)["actions"][0]["call_id"])

    explained = aptl_json("debrief", "pack.zip", *explain)
    assert explained == aptl_json("debrief", exercise, *Term.FLAGS, *explain)
    assert [one["id"] for one in explained["events"] if one["outcome"] == "taken"] == ["alerts.json:2"]
    assert "leave out --csv" in aptl("debrief", "pack.zip", *explain, "--csv", code=2).stderr
    assert "mistyped" in aptl("debrief", "pack.zip", "--explain", "mistyped", code=1).stderr


def test_a_document_is_kept_whole_whatever_it_holds(term):
    odd = {"unread": {"big": 2**70, "text": "é\u2028\x00"}, "half": "\ud800"}
    term.lab.events[1] |= odd
    packed_like_the_lab(term.stop("week-1", 0), *Term.FLAGS)

    lines = members_of("pack.zip")["sources/1-alerts.jsonl"].splitlines()
    assert json.loads(lines[1])["document"] == term.lab.events[1] | {"half": "?"}


def test_an_operators_map_goes_with_the_pack(term):
    fields = {
        "@timestamp": "at",
        "event.kind": "=alert",
        "rule.name": "=odd",
        "source.ip": "from",
        "url.original": "page",
    }
    saved({"name": "proxy", "when": {"page": True}, "fields": fields}, "proxy.json")
    term.lab.events.append({"at": at(30.05), "from": RED, "page": "/admin/marker-two"})

    report = packed_like_the_lab(term.stop("week-1", 0), *Term.FLAGS, "--map", "proxy.json")
    assert [one["verdict"] for one in report["actions"]] == ["detected", "detected"]


def test_nothing_that_was_sent_outside_the_exercise_is_in_the_pack():
    term = Term()
    term.find(-WEEK, "blue-1", note="canary of last week")
    term.find(-900, "blue-1", note="canary of the last round")
    term.server.call(-800, "echo canary-before", reply="canary in a reply")
    term.server.call(
        -700, tool="kali_write_file", arguments={"path": "/tmp/a", "content": "canary in a file"}
    )
    term.find(20, "blue-1", term.attack(10, "/admin/marker-one"))
    term.server.call(25, "echo canary-of-another-class", caller="green-1")
    term.server.call(26, kind="read", caller="teacher", tool="wazuh_search", arguments={"q": "canary"})
    term.attack(30, "/admin/marker-two", is_seen=False)
    term.server.call(4000, "echo canary-before-a-late-stop")
    overrules = {"0123456789abcdef": {"verdict": "missed", "note": "canary of a copied file"}}
    exercise = term.stop("week-1", 0, at_time=5000, overrules=overrules)
    term.server.call(6000, "echo canary-after")
    term.save()

    pack = term.pack(exercise)
    assert b"canary" not in all_bytes(pack)
    report = aptl_json("debrief", pack)
    assert [one["verdict"] for one in report["actions"]] == ["detected", "missed"]
    assert report["warnings"] == ["These callers ran commands, but are in neither team: green-1."]
    verified = aptl_json("audit", "--verify", "--exercise", pack)
    assert (verified["problems"], verified["chained_lines"], verified["withheld_lines"]) == ([], 5, 11)


def test_an_outside_command_stays_only_if_the_debrief_needs_it():
    term, session = Term(), {"tool": "kali_session_command", "session": "s", "exit_code": 0}
    term.server.call(-300, "echo canary-needless", exit_code=0)
    term.server.call(
        -200, arguments={"command": f"export T={WEB1}", "other": "canary"}, reply="canary", **session
    )
    term.server.call(10, "curl http://$T/", **session)
    term.lab.network(10.05)

    report = packed_like_the_lab(term.stop("week-1", 0), *Term.FLAGS)
    assert report["actions"][0]["hosts"] == ["web1"]
    assert b"export T=" in all_bytes("pack.zip")
    assert b"canary" not in all_bytes("pack.zip")


def test_a_pack_has_no_secret_and_no_folder_of_the_machine(term, monkeypatch):
    token, password = new_token(), 'canary"pass-4711'
    term.lab.host(40, f"curl -H 'Authorization: Bearer {token}' -u admin:{password}")
    exercise = term.stop("week-1", 0)
    with Path("alerts.json").open("a") as file:
        file.write("damaged\n")
    monkeypatch.setenv("SIEM_PASSWORD", password)
    auth = {"type": "basic", "username": "${UNSET_AND_UNUSED}", "password": "${SIEM_PASSWORD}"}
    config = {
        "server": {"name": "siem", "toolPrefix": "siem"},
        "api": {"baseUrl": "https://127.0.0.1:1", "auth": auth},
    }
    shutil.copy("alerts.json", "copy.json")
    saved(config | {"alerts": {"type": "file", "path": "copy.json"}})

    absolute = ("--alerts", Path("alerts.json").absolute(), "--record", Path("state/record").absolute())
    aptl("exercise", "pack", exercise, "--siem", "./config.json", *absolute)
    content = all_bytes("week-1.zip")
    assert not [one for one in (token, "canary", "SIEM_PASSWORD", str(Path.cwd())) if one.encode() in content]
    assert b"Bearer [hidden]' -u admin:[hidden]" in content
    sources = aptl_json("debrief", "week-1.zip")["sources"]
    assert [(one["name"], one["events"]) for one in sources] == [("siem", 4), ("alerts.json", 4)]


def test_recordings_go_in_only_on_request(term):
    saved(b"unredacted", "state/casts/red-1/a.cast")
    saved(b"canary", "state/casts/red-1/last-week.cast")
    Path("state/casts/red-1/link.cast").symlink_to("last-week.cast")
    for name in ("casts/red-1/a.cast", "casts/red-1/link.cast", "casts/../casts/red-1/last-week.cast"):
        term.server.call(50, recording={"file": name, "seconds": 0})
    exercise = term.stop("week-1", 0)

    assert b"unredacted" not in all_bytes(term.pack(exercise))
    assert "lacks 2 recordings" in aptl("exercise", "pack", exercise, *Term.FLAGS, "--recordings").stderr
    assert members_of("week-1.zip")["casts/red-1/a.cast"] == b"unredacted"
    assert b"canary" not in all_bytes("week-1.zip")


@pytest.mark.parametrize("change", ["edited", "removed", "cut"])
def test_a_change_to_the_record_in_a_pack_shows(term, change):
    members = members_of(term.pack(term.stop("week-1", 0)))
    (name,) = (one for one in members if one.startswith("record/"))
    lines = members[name].splitlines(keepends=True)
    members[name] = {
        "edited": members[name].replace(b"marker-two", b"marker-2"),
        "removed": b"".join(lines[:2] + lines[3:]),
        "cut": b"".join(lines[:-2]),
    }[change]

    assert f"{name} was changed after the pack was made" in aptl("debrief", zipped(members), code=1).stderr
    forged = zipped(members, is_forged=True)
    assert "The record is not intact" in aptl("audit", "--verify", "--exercise", forged, code=1).stdout
    assert "The record is not intact" in aptl("debrief", forged).stderr


def test_an_unzipped_pack_verifies_but_not_in_place_of_a_labs_record(term):
    exercise = term.stop("week-1", 0, at_time=3600)
    with zipfile.ZipFile(term.pack(exercise)) as archive:
        archive.extractall("unzipped")
    for folder in ("unzipped", "unzipped/record"):
        aptl("audit", "--verify", "--folder", folder)
        aptl("audit", "--verify", "--folder", folder, "--exercise", "unzipped/exercise.json")

    added = saved(b"", "unzipped/record/more.jsonl")
    assert "more.jsonl: it was changed" in aptl("audit", "--verify", "--folder", "unzipped", code=1).stdout
    Path(added).unlink()
    Path("unzipped/sources/1-alerts.jsonl").write_text("")
    assert (
        "1-alerts.jsonl: it was changed" in aptl("audit", "--verify", "--folder", "unzipped", code=1).stdout
    )
    term.server.call(3700)
    other = term.stop("week-2", 3600)
    said = aptl("audit", "--verify", "--folder", "week-1.zip", "--exercise", other, code=1).stdout
    assert "its heads are not those of any round" in said


def test_packing_does_not_mend_a_record_that_was_changed(term):
    exercise = term.stop("week-1", 0)
    (path,) = term.server.paths
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:2] + lines[3:]))  # blue's finding, which would pass for a withheld line

    pack = term.pack(exercise)
    assert "Before it was packed" in aptl("audit", "--verify", "--exercise", pack, code=1).stdout
    assert "The record is not intact" in aptl("debrief", pack).stderr


def test_nothing_lies_beside_a_pack_while_it_is_made(term):
    """A killed command would leave it there, and in a record's folder it would pass for the record."""
    exercise, seen = term.stop("week-1", 0), []
    Path("packs").mkdir()

    def write(*arguments):
        write_archive(*arguments)
        seen.append(list(Path("packs").iterdir()))

    with patch("aptl_mcp_common.features.exercise.packs.packing.write_archive", write):
        aptl("exercise", "pack", exercise, *Term.FLAGS, "--output", "packs/one.zip")
    assert (seen, list(Path("packs").iterdir())) == ([[]], [Path("packs/one.zip")])


def test_a_pack_is_never_replaced_by_half_of_one_or_by_an_empty_one(term):
    exercise = term.stop("week-1", 0)
    before, files = term.pack(exercise).read_bytes(), set(Path().iterdir())
    pack = ("exercise", "pack", exercise, *Term.FLAGS)

    with patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))):
        assert "No space left" in aptl(*pack, code=1).stderr
    assert "No such file" in aptl(*pack, "--output", "nowhere/one.zip", code=1).stderr
    assert "is not a pack" in aptl(*pack, "--output", "alerts.json", code=2).stderr
    saved(b"", "alerts.json")
    assert "was not replaced" in aptl(*pack, code=1).stderr
    assert (Path("week-1.zip").read_bytes(), set(Path().iterdir())) == (before, files)


def test_a_pack_that_is_made_too_early_says_so():
    lab = Lab()
    lab.exercise |= {"start": None, "end": None}
    lab.run((datetime.now(UTC) - datetime.fromisoformat(at(0))).total_seconds(), f"curl http://{WEB1}/")
    lab.save()

    assert "1 action will stay pending" in aptl("exercise", "pack", *Lab.ARGUMENTS[1:]).stderr


@pytest.mark.parametrize("flags", [["--alerts", "alerts.json"], ["--round", "2"], ["--compare", "1"]])
def test_a_flag_that_a_pack_cannot_follow_is_refused(term, flags):
    assert "holds" in aptl("debrief", term.pack(term.stop("week-1", 0)), *flags, code=2).stderr
