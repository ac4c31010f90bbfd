"""What users stored with a release opens, whole, in every later one.

Release 76525fa wrote the files in the folder of that name. Never write them again.
"""

import gzip
import json
import shutil
from pathlib import Path

import asyncssh
import pytest

from aptl_mcp_common import SSHConnectionManager, SSHTarget, ToolError
from support.catalogues import cve, ids, knowledge_agent, store_with
from support.command import aptl, saved
from support.shared_lab import IDLE_API, bearer, shared_lab

RELEASE = Path(__file__).with_name("76525fa")
# The access file holds the hash of this token, which opens nothing else.
TOKEN_OF_RED = "aptl_mcp_MLv1q-5u1Cg6bFmmfLlXo3EzwhjVrOOAJy9W1Bs0tqw"
STORED_HOST = "[127.0.0.1]:35433"
STORED_FINGERPRINT = "SHA256:FGXX9ueglHxoQ0loBaj0g6VvWi6CwiEjHgMMBJPpUD4"


@pytest.fixture
def state(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASE / "state", tmp_path / "state")
    monkeypatch.setenv("APTL_STATE_DIR", str(folder))
    return folder


def test_audit_shows_every_call_of_the_record_as_the_release_did(state):
    then = [json.loads(line) for line in (RELEASE / "audit.jsonl").read_text().splitlines()]

    result = aptl("audit", "--json")

    now = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(now) == len(then) == 7
    assert [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then
    assert result.stderr == ""


def test_a_token_of_the_access_file_still_logs_in(tmp_path):
    shutil.copy(RELEASE / "access.json", tmp_path)

    with shared_lab(
        tmp_path, [{**IDLE_API, "server": {"name": "red", "toolPrefix": "lab"}}], token=None
    ) as lab:
        assert lab.post(bearer(TOKEN_OF_RED)).status_code == 200
        assert lab.post(bearer(TOKEN_OF_RED[:-1])).status_code == 401


def test_an_edit_of_the_access_file_keeps_its_format_and_its_other_callers():
    path = Path(shutil.copy(RELEASE / "access.json", "."))
    before = json.loads(path.read_text())

    aptl("access", "add", "red-2", "--server", "red", "--access-file", path)

    after = json.loads(path.read_text())
    assert after["callers"].pop("red-2").keys() == before["callers"]["red-1"].keys()
    assert after == before


async def test_a_host_key_that_the_release_kept_is_still_the_trusted_one(state):
    another_key = asyncssh.generate_private_key("ssh-ed25519")
    async with asyncssh.listen("127.0.0.1", 0, config=None, server_host_keys=[another_key]) as server:
        port, file = server.get_port(), state / "known_hosts"
        file.write_text(file.read_text().replace(STORED_HOST, f"[127.0.0.1]:{port}"))

        async with SSHConnectionManager() as manager:
            with pytest.raises(ToolError) as refusal:
                await manager.run(SSHTarget("127.0.0.1", "tester", port=port, password="never-sent"), "true")

    assert STORED_FINGERPRINT in str(refusal.value)
    assert another_key.get_fingerprint() in str(refusal.value)


async def test_the_knowledge_store_answers_and_takes_more_records():
    store = saved(gzip.decompress((RELEASE / "knowledge.db.gz").read_bytes()), "old.db")

    async with knowledge_agent(store) as agent:
        assert ids(await agent.ok("search_cves", query="parser", kev=True)) == ["CVE-2099-0001"]
        assert ids(await agent.ok("search_cves", query="logger")) == ["CVE-2099-0002"]
        assert ids(await agent.ok("search_knowledge", query="overflow")) == ["CWE-9001"]
        assert (await agent.ok("get_entry", id="CWE-9001"))["links"]["cves"]["latest"] == ["CVE-2099-0001"]
    async with knowledge_agent(store_with(cve(3), store=store)) as agent:
        assert (await agent.ok("index_status"))["records"] == 3
