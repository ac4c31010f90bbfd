import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from aptl_mcp_common.serving.access.file import read_grants
from support.command import aptl, aptl_json, saved
from support.shared_lab import IDLE_API

FILE = ["--access-file", "access.json"]
GRANT = {"token_sha256": "ab" * 32, "servers": ["red"]}
# As the first release writes it. Every later one must read it.
VERSION_1 = {"version": 1, "callers": {"red-1": {**GRANT, "tools": ["run_*"], "read_only": True}}}


def test_the_file_keeps_a_hash_and_is_its_owners_alone():
    token = aptl("access", "add", "red-1", "--server", "red,wazuh", "--server", saved(IDLE_API), *FILE).stdout
    text = Path("access.json").read_text()

    assert len(token.strip()) >= 32
    assert token.strip() not in text
    assert hashlib.sha256(token.strip().encode()).hexdigest() in text
    assert Path("access.json").stat().st_mode & 0o777 == 0o600
    assert aptl_json("access", "list", *FILE) == {
        "red-1": {"servers": ["red", "wazuh", "idle"], "tools": ["*"], "read_only": False}
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_is_read_as_any_editor_saves_it(encoding):
    saved(json.dumps(VERSION_1, indent=1).replace("\n", "\r\n").encode(encoding), "access.json")

    assert aptl("access", "list", *FILE).stdout.splitlines()[1].split() == [
        "red-1",
        "red",
        "run_*",
        "(read-only)",
    ]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"version": 3, "callers": {}, "new": 1}, "needs a newer aptl-mcp"),
        ({"callers": {}}, "version: add this key"),
        ([], "should be an object"),
        ({"version": 1, "callers": {"a": {**GRANT, "readonly": True}}}, "Did you mean read_only?"),
        ({"version": 1, "callers": {"a": {**GRANT, "read_only": "no"}}}, "true or false"),
        ({"version": 1, "callers": {"a": {**GRANT, "servers": "red"}}}, "should be a list"),
        ({"version": 1, "callers": {"a": {"token_sha256": "ab" * 32}}}, "servers: add this key"),
        ({"version": 1, "callers": {"a": {**GRANT, "token_sha256": "a-pasted-token"}}}, "token_sha256"),
        ({"version": 1, "callers": {"a": GRANT, "b": {**GRANT, "token_sha256": "AB" * 32}}}, "same token"),
        (b'{"version": 1, "callers": {}, "callers": {}}', "appears twice"),
        (b'{"version": 1, "callers": {},}', "remove the comma"),
        (b"[" * 100_000, "nested more than"),
        (b" " * 2**21, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_named_and_left_as_it_is(document, cause):
    before = saved(document, "access.json").read_bytes()
    error = aptl("access", "add", "new", "--server", "red", *FILE, code=1)

    assert cause in error.stderr
    assert "a-pasted-token" not in error.stderr
    assert (error.stdout, Path("access.json").read_bytes()) == ("", before)


@pytest.mark.parametrize("name", ["red-1", "local", "token", "../up", "a b", "a\n", "", "x" * 65])
def test_a_name_that_is_taken_or_unsafe_is_refused(name):
    saved(VERSION_1, "access.json")
    aptl("access", "add", name, "--server", "red", *FILE, code=1)

    assert list(read_grants(Path("access.json"))) == ["red-1"]


@pytest.mark.parametrize("typed", ["RED", " red ", "red."])
def test_listing_points_out_a_typo_in_a_servers_name(typed, caplog):
    path = saved({"version": 1, "callers": {"one": {"token_sha256": "a" * 64, "servers": ["blue", typed]}}})
    aptl("access", "list", "--access-file", path)

    (warning,) = caplog.messages
    assert warning.startswith(repr(typed))
    assert warning.endswith("Did you mean red?")


def test_revoking_follows_a_link_and_keeps_the_mode():
    real = saved(VERSION_1, "elsewhere/real.json")
    real.chmod(0o640)
    Path("access.json").symlink_to(real)

    assert "Did you mean red-1?" in aptl("access", "revoke", "red1", *FILE, code=1).stderr
    aptl("access", "revoke", "red-1", *FILE)
    assert (read_grants(real), real.stat().st_mode & 0o777) == ({}, 0o640)


def test_commands_at_once_lose_no_change():
    adding = """if True:
        import pathlib, sys
        from aptl_mcp_common.serving.access.file import add_caller
        print(flush=True), input()
        for number in range(15):
            add_caller(pathlib.Path("access.json"), f"{sys.argv[1]}{number}", ["red"], [], False)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", adding, name], **pipes) for name in "ab"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in processes:
        process.communicate()

    assert len(read_grants(Path("access.json"))) == 30
