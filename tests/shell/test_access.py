import asyncio
import logging
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import asyncssh
import pytest

from aptl_mcp_common.channels.ssh import connecting
from aptl_mcp_common.files.writing import state_folder
from support.agent import agent_for, config_with
from support.jobs import eventually
from support.outside import program
from support.sshd import free_port, ssh_server, write_key

# The password gives a shell as the developer, so other users of the machine must not be able to guess it.
PASSWORD = f"correct hörse {secrets.token_hex()}"
PASSPHRASE = "battery staple"


def run(name, *arguments, stdin=None):
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, check=True, capture_output=True, text=True)
    return done.stdout.strip()


@pytest.fixture(scope="module")
def host():
    hashed = run("openssl", "passwd", "-6", "-stdin", stdin=PASSWORD)
    with ssh_server(settings=["PasswordAuthentication yes"], password_hash=hashed) as server:
        yield server


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    return tmp_path


@pytest.fixture
def ssh_agent(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path has to be short
        command = [program("ssh-agent"), "-D", "-a", f"{folder}/agent"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            monkeypatch.setenv("SSH_AUTH_SOCK", f"{folder}/agent")
            yield
            process.terminate()


async def attempt(host, **keys):
    async with agent_for(config_with(containers={"box": host.container(**keys)})) as agent:
        return await agent.call("run_command", command="echo $USER")


async def logs_in(host, **keys):
    reply = await attempt(host, **keys)
    assert reply["success"], reply
    assert reply["output"]["stdout"] == "tester\n"


async def fails(host, step, config_key, **keys):
    reply = await attempt(host, **keys)
    assert (reply["success"], reply.get("step"), reply.get("config_key")) == (False, step, config_key), reply
    return reply["error"]


@pytest.mark.parametrize("made_with", ["-t ed25519 -a 2", "-t ecdsa -m PEM", "-t ecdsa -m PKCS8"])
async def test_a_key_with_a_passphrase(host, made_with):
    run("ssh-keygen", *made_with.split(), "-N", PASSPHRASE, "-f", "key")
    with (host.home / ".ssh/authorized_keys").open("a") as file:
        file.write(Path("key.pub").read_text())
    blamed = (host, "login", "ssh_key_passphrase")
    assert "it needs ssh_key_passphrase" in await fails(*blamed, ssh_key="key")
    assert "is wrong" in await fails(*blamed, ssh_key="key", ssh_key_passphrase="not this one")
    await logs_in(host, ssh_key="key", ssh_key_passphrase=PASSPHRASE)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.rstrip(),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", " \n") + "\n\n",
    ],
)
async def test_a_key_as_people_save_it(host, saved):
    Path("my key").write_bytes(saved(host.key.read_text()).encode())
    await logs_in(host, ssh_key="my key")


async def test_a_file_that_is_no_private_key_says_what_it_is(host):
    key = write_key(Path("key"))
    for content, cause in [
        (key.export_public_key(), "is a public key"),
        (b"PuTTY-User-Key-File-3: ssh-ed25519\n", "PuTTY"),
        (key.export_private_key()[:200], "not a whole private key"),
        (key.export_private_key().decode().encode("utf-16"), "UTF-8"),
        (b"", "not a whole private key"),
    ]:
        Path("key").write_bytes(content)
        assert cause in await fails(host, "login", "ssh_key", ssh_key="key")


async def test_a_certificate_beside_the_key_is_offered(host):
    authority, key = write_key(Path("authority")), write_key(Path("key"))
    with (host.home / ".ssh/authorized_keys").open("ab") as file:
        file.write(b"cert-authority " + authority.export_public_key())
    assert "refused the login of tester" in await fails(host, "login", "ssh_key", ssh_key="key")
    authority.generate_user_certificate(key, "id", principals=["tester"]).write_certificate("key-cert.pub")
    await logs_in(host, ssh_key="key")


async def test_a_missing_key_fails_only_the_call_and_may_come_later(host):
    async with agent_for(config_with(containers={"box": host.container(ssh_key="later")})) as agent:
        assert "later: No such file" in (await agent.fails("run_command", command="true"))["error"]
        shutil.copy(host.key, "later")
        await agent.ok("run_command", command="true")


async def test_an_unset_variable_fails_only_the_calls_that_need_it(host):
    boxes = {"good": host.container(), "bad": host.container(ssh_key="${NO_SUCH_KEY}")}
    async with agent_for(config_with(containers=boxes)) as agent:
        reply = await agent.fails("run_command", command="true", container="bad")
        assert "ssh_key needs NO_SUCH_KEY" in reply["error"]
        await agent.ok("run_command", command="true", container="good")


async def test_a_password_works_and_stands_in_no_error_or_log(host, caplog):
    caplog.set_level(logging.DEBUG)
    await logs_in(host, ssh_key="", ssh_password=PASSWORD)
    error = await fails(host, "login", "ssh_password", ssh_key="", ssh_password="wrong-guess")
    assert "Trying password auth" in caplog.text or "Beginning auth" in caplog.text
    assert PASSWORD not in caplog.text
    assert "wrong-guess" not in error + caplog.text


async def test_an_agent_is_used_only_when_asked_for(host, ssh_agent):
    by_agent = {"ssh_key": "", "ssh_agent": True}
    assert "holds no key" in await fails(host, "login", "ssh_agent", **by_agent)
    run("ssh-add", host.key)
    await logs_in(host, **by_agent)
    write_key(Path("other"))
    await fails(host, "login", "ssh_key", ssh_key="other")


async def test_an_agent_with_too_many_keys_is_a_fault_of_the_login(host, ssh_agent):
    for number in range(7):
        write_key(Path(f"key{number}"))
        run("ssh-add", f"key{number}")
    assert "Too many" in await fails(host, "login", "ssh_agent", ssh_key="", ssh_agent=True)


async def test_a_missing_agent_matters_only_if_there_is_no_other_way(host, monkeypatch):
    assert "SSH_AUTH_SOCK is not set" in await fails(host, "login", "ssh_agent", ssh_key="", ssh_agent=True)
    monkeypatch.setenv("SSH_AUTH_SOCK", "gone")
    assert "No SSH agent answers" in await fails(host, "login", "ssh_agent", ssh_key="", ssh_agent=True)
    await logs_in(host, ssh_agent=True)


async def test_the_users_own_files_are_read_only_when_asked_for(host, home):
    shutil.copy(host.key, home / ".ssh/id_ed25519")
    (home / ".ssh/config").write_text("Match nosuchthing x\n")
    (home / ".ssh/known_hosts").write_bytes(b"* " + write_key(Path("other")).export_public_key())
    await logs_in(host)
    await fails(host, "login", "ssh_key", ssh_key="other")
    await fails(host, "login", "ssh_password", ssh_key="", ssh_password="wrong-guess")
    assert "no way to log in" in await fails(host, "login", "ssh_key", ssh_key="")
    assert "nosuchthing" in await fails(host, "login", "ssh_config", ssh_config="~/.ssh/config")
    assert "absent" in await fails(host, "login", "ssh_config", ssh_config="absent")


async def test_an_ssh_config_may_give_the_address_the_port_and_the_key(host, home):
    asyncssh.read_private_key(host.key).write_private_key(home / "locked", "pkcs8-pem", PASSPHRASE)
    lines = ["Host localhost", "HostName 127.0.0.1", f"Port {host.port}", "IdentityFile ~/locked"]
    (home / ".ssh/config").write_text("\n".join(lines))
    keys = {"container_ip": "localhost", "ssh_port": 22, "ssh_key": "", "ssh_key_passphrase": PASSPHRASE}
    await logs_in(host, ssh_config="~/.ssh/config", **keys)
    assert (state_folder() / "known_hosts").read_text().startswith(f"[127.0.0.1]:{host.port} ")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Include config\n", "limit of 16 files"),
        (b"Include" + b" small" * 5000, "limit of 4 MiB"),
        (b"#\n" * 2**21 + b"#", "limit of 4 MiB"),
        (b"Host " + b"a" * 2**16, "limit of 65,536 bytes"),
        ("Host other\nPort 1\n".encode("utf-8-sig"), "byte order mark"),
        ("Host other\nPort 1\n".encode("utf-16"), "byte order mark"),
    ],
    ids=["a loop", "many files", "large", "a long line", "BOM", "UTF-16"],
)
async def test_an_ssh_config_that_cannot_be_read_safely_says_why(host, home, content, cause):
    (home / ".ssh/config").write_bytes(content)
    (home / ".ssh/small").touch()
    assert cause in await fails(host, "login", "ssh_config", ssh_config="~/.ssh/config")


async def test_a_key_file_without_end_is_refused(host):
    assert "limit of 1 MiB" in await fails(host, "login", "ssh_key", ssh_key="/dev/zero")


async def test_a_jump_host(host):
    with ssh_server(settings=["LogLevel DEBUG1"]) as gate:
        jump, log = gate.container(), gate.folder / "log"
        del jump["shell"]
        await logs_in(host, jump_host=jump)
        assert f"target 127.0.0.1 port {host.port}" in log.read_text()
        assert len((state_folder() / "known_hosts").read_text().splitlines()) == 2
        await eventually(lambda: "Disconnected from user" in log.read_text())

        wrong_key = jump | {"ssh_key": str(host.key)}
        assert "At the jump host" in await fails(host, "login", "jump_host.ssh_key", jump_host=wrong_key)
        error = await fails(host, "port", "ssh_port", jump_host=jump, ssh_port=free_port())
        assert "the jump host cannot or may not reach it" in error
    error = await fails(
        host, "port", "jump_host.ssh_port", jump_host=wrong_key, connection_hint="Start the lab."
    )
    assert error.endswith("Start the lab.")


async def test_the_hint_comes_with_an_unreachable_target(host):
    port = free_port()
    error = await fails(host, "port", "ssh_port", ssh_port=port, connection_hint="Start the lab.")
    assert error == f"Cannot connect to 127.0.0.1:{port}: Connection refused. Start the lab."
    assert "does not resolve" in await fails(host, "name", "container_ip", container_ip="no..name")


async def test_a_silent_listener_is_given_up_on(host, monkeypatch):
    monkeypatch.setattr(connecting, "CONNECT_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no SSH login within" in await fails(
            host, "port", "ssh_port", ssh_port=silent.getsockname()[1]
        )


async def test_a_silent_listener_blocks_no_later_call(host):
    silent = socket.create_server(("127.0.0.1", 0))
    port = silent.getsockname()[1]
    async with agent_for(config_with(containers={"box": host.container(ssh_port=port)})) as agent:
        with silent:
            call = asyncio.create_task(agent.fails("run_command", command="true", timeout=1000))
            held, _ = await asyncio.to_thread(silent.accept)
            assert "never started" in (await call)["error"]
        with held, ssh_server(port=port) as real:
            shutil.copy(host.home / ".ssh/authorized_keys", real.home / ".ssh")
            await agent.ok("run_command", command="true", timeout=10_000)
