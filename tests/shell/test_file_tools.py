"""The file tools on unusual servers, and their transfer folder."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from aptl_mcp_common.shell.files.remote import absolute_path
from support.account import program_for_account
from support.agent import agent_for, config_with
from support.command import saved
from support.file_servers import agent_on, names_in
from support.sshd import ssh_server


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ash", []),
        ("zsh", ['ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"']),
        ("bash", ["ForceCommand internal-sftp"]),
        ("bash", ["MaxSessions 1"]),
        (
            "bash",
            ['ForceCommand script -qc "${SSH_ORIGINAL_COMMAND/internal-sftp/SFTP_SERVER}"'],
        ),
        ("bash", ['ForceCommand eval "${SSH_ORIGINAL_COMMAND/internal-sftp/cat >/dev/null}"']),
    ],
    ids=["dropbear", "chatty", "sftp only", "one channel", "sftp on a terminal", "silent sftp"],
)
async def test_other_servers(kind, settings, monkeypatch):
    if settings == ["ForceCommand internal-sftp"]:  # a slow answer must not lead to a shell, as there is none
        monkeypatch.setattr("aptl_mcp_common.channels.ssh.transport._SFTP_PROBE_SECONDS", 60)
    settings = [line.replace("SFTP_SERVER", program_for_account("sftp-server")) for line in settings]
    with ssh_server(kind, settings=settings) as server:
        async with agent_on(server) as agent:
            await asyncio.gather(*(agent.ok("write_file", path=name, content="é\n") for name in "abc"))
            assert (await agent.ok("read_file", path="b"))["content"] == "é\n"


async def test_a_target_that_never_answers_meets_the_deadline():
    with ssh_server(settings=["ForceCommand cat >/dev/null"]) as server:
        async with agent_on(server, max_wait=300) as agent:
            assert (await agent.fails("read_file", path="f"))["timed_out"]


@pytest.mark.parametrize("language", ["powershell", "cmd"])
async def test_other_shells_need_sftp(server_of, language):
    async with agent_on(server_of("bash"), shell=language) as agent:
        await agent.ok("list_files")
    async with agent_on(server_of("wrapped"), shell=language) as agent:
        assert "offers no SFTP" in (await agent.fails("list_files"))["error"]


async def test_transfers_stay_inside_their_folder(server_of, tmp_path):
    inside, secret = tmp_path / "in", tmp_path / "in-secret"
    inside.mkdir()
    secret.write_text("secret")
    for name, target in {"file": secret, "up": "..", "dangling": "../new", "circle": "circle"}.items():
        (inside / name).symlink_to(target)
    os.mkfifo(inside / "pipe")
    async with agent_on(server_of("bash"), transfer_folder=str(inside)) as agent:
        for tool, path in [("upload_file", "leak"), ("download_file", "/proc/version")]:
            for name in ["../in-secret", str(secret), "file", "up/in-secret", "dangling", "circle/../up/new"]:
                assert "outside" in (await agent.fails(tool, path=path, local_path=name))["error"], name
            for name, kind in [("pipe", "pipe"), (".", "folder")]:
                assert f"is a {kind}" in (await agent.fails(tool, path=path, local_path=name))["error"]
        assert (names_in(tmp_path), secret.read_text()) == (["in", "in-secret"], "secret")
        reply = await agent.ok("download_file", path="/proc/version", local_path=f"{inside}/up/in/v")
        assert reply["local_path"] == "v"
        shutil.rmtree(inside)
        assert "transfer_folder" in (await agent.fails("upload_file", path="v", local_path="v"))["error"]


async def test_the_transfer_folder_can_be_listed(server_of, tmp_path):
    inside = tmp_path / "in"
    (inside / "sub").mkdir(parents=True)
    (inside / "sub/loot").write_text("abc")
    (inside / "up").symlink_to(tmp_path)
    async with agent_on(server_of("bash"), transfer_folder=str(inside)) as agent:
        top = (await agent.ok("list_files", transfer_folder=True))["entries"]
        assert [(entry["name"], entry["type"]) for entry in top] == [("sub", "folder"), ("up", "link")]
        (entry,) = (await agent.ok("list_files", transfer_folder=True, path="sub"))["entries"]
        assert (entry["name"], entry["size"]) == ("loot", 3)
        for path in ("..", "up", "/"):
            assert "outside" in (await agent.fails("list_files", transfer_folder=True, path=path))["error"]


@pytest.mark.parametrize("owner", [None, pytest.param(4711, marks=pytest.mark.root)])
async def test_a_download_is_synced_and_keeps_the_owner_and_mode(server_of, tmp_path, monkeypatch, owner):
    (path := tmp_path / "f").write_text("old")
    if owner:
        os.chown(path, owner, owner)
    path.chmod(0o640)
    before, synced = path.stat(), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, path.read_text())))
    async with agent_on(server_of("bash"), transfer_folder=str(tmp_path)) as agent:
        await agent.ok("download_file", path="/proc/version", local_path="f")
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, before.st_mode)
    assert (after.st_ino, "old") in synced


async def test_what_is_offered(server_of, tmp_path):
    host = server_of("bash")
    async with agent_on(host) as agent:
        assert not {"upload_file", "download_file"} & set(await agent.tools())
    boxes = {"with": host.container(transfer_folder=str(tmp_path)), "without": host.container()}
    async with agent_for(config_with(containers=boxes)) as agent:
        tools = {name: tool for name, tool in (await agent.tools()).items() if "_file" in name}
        read_only = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
        assert (read_only, len(tools)) == ({"read_file", "list_files"}, 5)
        download = {"path": "/proc/version", "local_path": "v"}
        await agent.ok("download_file", container="with", **download)
        reply = await agent.fails("download_file", container="without", **download)
        assert "no transfer_folder" in reply["error"]


def test_offering_the_tools_loads_no_ssh_library(server_of):
    path = saved(config_with(containers={"box": server_of("bash").container(transfer_folder=".")}))
    program = f"import sys, aptl_mcp_common as a; a.create_mcp_server('{path}')\n"
    subprocess.run([sys.executable, "-c", program + "sys.exit('asyncssh' in sys.modules)"], check=True)


@pytest.mark.parametrize("text", ["C:\\x86\\a", "C:/x86/a", "/C:/x86/a"])
def test_paths_on_windows(text):
    assert absolute_path(text, b"/C:/Users/me") == b"/C:/x86/a"
    assert absolute_path("~\\a", b"/C:/Users/me") == b"/C:/Users/me/a"
