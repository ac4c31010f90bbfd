import os
import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import asyncssh
import pytest

from aptl_mcp_common import SSHConnectionManager, ToolError
from aptl_mcp_common.files.writing import state_folder
from support.account import give_to_account
from support.agent import agent_for, config_with
from support.command import aptl
from support.outside import program
from support.sshd import free_port, ssh_server, write_key

KINDS = ["ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa"]


def public(key):
    return key.export_public_key().decode().strip()


def stranger():
    return asyncssh.generate_private_key("ssh-ed25519")


def keygen(*arguments):
    return subprocess.run([program("ssh-keygen"), *arguments], capture_output=True, text=True).stdout


async def log_in(server, **fields):
    async with SSHConnectionManager() as manager:
        assert (await manager.run(server.target(**fields), "echo in")).stdout == "in\n"


async def refusal(server, **fields):
    with pytest.raises(ToolError) as caught:
        await log_in(server, **fields)
    assert caught.value.details["step"] == "host key"
    return caught.value


def run_remedy(message):
    subprocess.run(message.partition("accepts the new key with: ")[2], shell=True, check=True, cwd="/")


@pytest.fixture(scope="module")
def key_folder():
    """A folder that the server's account can reach, which pytest's own folders are not."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="module")
def host(key_folder):
    """A server with a key of each kind, and a certificate for its RSA key."""
    folder, authority = key_folder, stranger()
    keys = {kind: write_key(folder / kind, kind) for kind in KINDS[1:]}
    certificate = authority.generate_host_certificate(keys["ssh-rsa"], "lab", principals=["127.0.0.1"])
    certificate.write_certificate(folder / "certificate")
    give_to_account(folder)
    settings = [*(f"HostKey {folder / kind}" for kind in keys), f"HostCertificate {folder}/certificate"]
    with ssh_server(settings=settings) as server:
        server.keys = {"ssh-ed25519": asyncssh.read_private_key(server.folder / "host_key"), **keys}
        server.authority, server.name = authority, f"[127.0.0.1]:{server.port}"
        server.line = f"{server.name} {public(server.keys['ssh-ed25519'])}"
        yield server


async def test_the_first_key_is_kept_once_and_ssh_keygen_finds_it(host):
    await log_in(host)
    await log_in(host)
    kept = state_folder() / "known_hosts"
    assert kept.read_text() == f"{host.line}\n"
    assert host.keys["ssh-ed25519"].get_fingerprint() in keygen("-l", "-F", host.name, "-f", kept)


async def test_a_first_key_joins_a_file_without_a_final_newline_and_ignores_other_ports(host):
    kept, other = state_folder() / "known_hosts", f"127.0.0.1 {public(stranger())}"
    kept.write_text(other)
    await log_in(host)
    assert kept.read_text().splitlines() == [other, host.line]


@pytest.mark.parametrize("command_in_path", [True, False])
async def test_a_rebuilt_machine_is_refused_until_the_printed_command_is_run(
    command_in_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("APTL_STATE_DIR", str(tmp_path / "the operator's state"))
    scripts = sysconfig.get_path("scripts")
    others = [folder for folder in os.get_exec_path() if not Path(folder, "aptl-mcp").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join([scripts] * command_in_path + others))
    port = free_port()
    with ssh_server(port=port) as old:
        await log_in(old)
        before = asyncssh.read_private_key(old.folder / "host_key").get_fingerprint()
    with ssh_server(port=port) as new:
        after = asyncssh.read_private_key(new.folder / "host_key").get_fingerprint()
        async with agent_for(config_with(containers={"box": new.container()})) as agent:
            error = (await agent.fails("run_command", command="touch ran"))["error"]
            assert f"has changed from {before} to {after}" in error
            assert not (new.home / "ran").exists()
            run_remedy(error)
            await agent.ok("run_command", command="true")
    assert len((state_folder() / "known_hosts").read_text().splitlines()) == 1


@pytest.mark.parametrize("kind", KINDS)
async def test_a_fingerprint_may_be_that_of_any_kind_of_key(host, kind):
    await log_in(host, host_key_fingerprint=host.keys[kind].get_fingerprint())
    assert not (state_folder() / "known_hosts").exists()


async def test_a_wrong_fingerprint_is_refused_with_both(host):
    pinned = stranger().get_fingerprint()
    error = await refusal(host, host_key_fingerprint=pinned)
    assert re.findall(r"SHA256:[\w+/]+", str(error)) == [host.keys["ssh-ed25519"].get_fingerprint(), pinned]
    assert error.details["config_key"] == "host_key_fingerprint"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("through_alias", [False, True])
async def test_a_known_key_may_be_of_any_kind(host, kind, through_alias):
    Path("hosts").write_text(f"{'alias' if through_alias else host.name} {public(host.keys[kind])}\n")
    Path("config").write_text("HostKeyAlias alias\n")
    await log_in(host, known_hosts="hosts", ssh_config="config" if through_alias else None)


@pytest.mark.parametrize(
    "form",
    [
        b"LINE",
        b"# lab\r\n\r\nLINE\r\n",
        b"\xef\xbb\xbfLINE\n",
        b"stray\n@what is this\n|1|broken ssh-ed25519 AAAA\nhost ssh-ed25519 !!\n# caf\xe9\nLINE\n",
        b"  other,LINE a comment  \n",
    ],
)
async def test_a_named_file_as_people_save_it(host, form):
    saved = form.replace(b"LINE", host.line.encode())
    Path("hosts").write_bytes(saved)
    await log_in(host, known_hosts="hosts")
    assert Path("hosts").read_bytes() == saved


async def test_a_hashed_entry_is_honoured_and_can_be_replaced(host):
    Path("hosts").write_text(f"{host.name} {public(stranger())}\nother {public(stranger())}\n")
    keygen("-H", "-f", "hosts")
    error = await refusal(host, known_hosts="hosts")
    assert "has changed" in str(error)
    run_remedy(str(error))
    keygen("-H", "-f", "hosts")
    assert [line[:3] for line in Path("hosts").read_text().splitlines()] == ["|1|", "|1|"]
    await log_in(host, known_hosts="hosts")


async def test_a_named_file_never_learns_by_itself(host):
    Path("hosts").write_text("")
    assert "is not trusted by" in str(await refusal(host, known_hosts="hosts"))
    assert Path("hosts").read_text() == ""


async def test_a_key_of_a_kind_that_the_server_no_longer_has_counts_as_changed(host):
    old = asyncssh.generate_private_key("ecdsa-sha2-nistp384")
    Path("hosts").write_text(f"{host.name} {public(old)}\n")
    assert f"changed from {old.get_fingerprint()}" in str(await refusal(host, known_hosts="hosts"))


async def test_a_revoked_key_is_refused(host):
    Path("hosts").write_text(f"{host.line}\n@revoked * {public(host.keys['ssh-ed25519'])}\n")
    assert "revoked" in str(await refusal(host, known_hosts="hosts"))
    assert "revoked" in aptl("trust", "--file", "hosts", *host.line.split(), code=1).output


async def test_certificates_count_only_from_a_named_authority(host):
    Path("hosts").write_text(f"@cert-authority * {public(host.authority)}\n")
    await log_in(host, known_hosts="hosts")
    Path("hosts").write_text(f"@cert-authority * {public(stranger())}\n")
    error = await refusal(host, known_hosts="hosts")
    run_remedy(str(error))
    await log_in(host, known_hosts="hosts")


async def test_a_file_that_cannot_be_used_is_named(host, monkeypatch):
    assert "hosts: No such file" in str(await refusal(host, known_hosts="hosts"))
    Path("hosts").write_text(host.line, encoding="utf-16")
    assert "not saved as UTF-8" in str(await refusal(host, known_hosts="hosts"))
    monkeypatch.setenv("APTL_STATE_DIR", "hosts/state")
    assert "APTL_STATE_DIR" in str(await refusal(host))


def test_trust_leaves_what_the_file_says_about_other_hosts():
    old, new = public(stranger()), public(stranger())
    Path("real").write_bytes(f"# café\nkali,victim {old}\nka* {old}\nstray".encode("latin-1"))
    Path("real").chmod(0o640)
    Path("hosts").symlink_to("real")
    aptl("trust", "--file", "hosts", "Kali:22", new)
    assert Path("real").read_text("latin-1") == f"# café\nvictim {old}\nka*,!kali {old}\nstray\nkali {new}\n"
    assert Path("real").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["hosts", "real"]  # noqa: PTH208
    assert old not in keygen("-F", "kali", "-f", "hosts")


@pytest.mark.root
def test_trust_run_by_root_leaves_the_file_to_its_owner():
    Path("hosts").touch()
    os.chown("hosts", 4321, 4321)
    aptl("trust", "--file", "hosts", "kali", public(stranger()))
    after = Path("hosts").stat()
    assert (after.st_uid, after.st_gid) == (4321, 4321)


def test_trust_refuses_what_is_no_host_or_no_key():
    assert "not a public key" in aptl("trust", "kali", stranger().get_fingerprint(), code=1).output
    assert "Name one host" in aptl("trust", "*", public(stranger()), code=1).output
    assert not (state_folder() / "known_hosts").exists()
