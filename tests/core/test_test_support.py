"""The test helpers keep the promises that docs/contributing.md makes about them."""

import os
import subprocess
import sys

import pytest

from aptl_mcp_common import SSHConnectionManager
from support import account, install_programs, programs
from support.outside import PROJECT
from support.sshd import ssh_server


async def run_over_ssh(server, command):
    async with SSHConnectionManager() as manager:
        return await manager.run(server.target(), command)


@pytest.mark.parametrize("kind", ["bash", "ash"])
async def test_a_command_gets_its_own_folders_and_none_of_the_developers_variables(kind, monkeypatch):
    monkeypatch.setenv("DEVELOPERS_TOKEN", "canary")
    with ssh_server(kind) as server:
        result = await run_over_ssh(server, 'echo "$HOME" "$TMPDIR" "[$DEVELOPERS_TOKEN]"')

    assert result.stdout == f"{server.home} {server.folder}/tmp []\n"


async def test_a_command_cannot_write_to_the_developers_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(account, "_DEVELOPER_FOLDERS", [tmp_path])
    # A small disk makes the test skip on a machine without namespaces, where there is no such protection.
    with ssh_server(small_disk=True) as server:
        result = await run_over_ssh(server, f"touch ~/allowed && touch {tmp_path}/forbidden")
        assert (server.home / "allowed").exists()

    assert result.exit_code == 1
    assert not (tmp_path / "forbidden").exists()


async def test_a_test_chooses_the_login_shell_and_its_start_up_files():
    with ssh_server("zsh", home_files={".zshenv": "export GREETING=hello\n"}) as server:
        assert (await run_over_ssh(server, "echo $GREETING ${SHELL##*/}")).stdout == "hello zsh\n"


async def test_a_failed_download_is_reported_and_leaves_no_folder(tmp_path, monkeypatch, capsys):
    async def fail_halfway(package, gateway):
        package.folder.mkdir()
        raise RuntimeError("no network")

    monkeypatch.setattr(programs, "CACHE", tmp_path)
    monkeypatch.setattr(install_programs, "install_from_conda", fail_halfway)
    await install_programs.install(programs.package_of("zsh"), gateway=None)

    assert "Could not install zsh, so tests that need it may skip: no network" in capsys.readouterr().out
    assert programs.in_cache("zsh") is None
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--fail-on-skip"], 1)])
def test_skips_are_counted_by_reason_and_fail_the_run_on_request(flags, code, tmp_path):
    tests = "".join(f"def test_{n}(): pytest.skip('get the thing')\n" for n in range(3))
    (tmp_path / "test_skipping.py").write_text(f"import pytest\n{tests}")
    variables = {"PYTHONPATH": str(PROJECT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "support.skips", *flags],
        cwd=tmp_path,
        env=os.environ | variables | {"PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )

    assert result.returncode == code, result.stdout
    assert [line for line in result.stdout.splitlines() if "the thing" in line] == ["   3  get the thing"]
