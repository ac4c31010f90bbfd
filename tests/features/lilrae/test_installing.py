import subprocess

import pytest

from support.command import aptl, aptl_json, saved
from support.outside import program

pytestmark = pytest.mark.xdist_group("lilrae")

SCRIPT = "mcp/build-all-mcps.sh"
RED = "mcp/mcp-red/build/index.js"


def snapshot(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_install_twice_survives_a_rebuild_and_uninstall_restores_every_byte(project):
    saved(b"the lab's own\r\n", project / RED).chmod(0o640)
    saved(b"{}", project / "mcp/mcp-soar/build/other.js")
    saved(b"KEY=1\n", project / ".env")
    before = snapshot(project)
    assert set(aptl_json("lilrae", "status", project)["servers"].values()) == {"LilRAE", "not built"}

    aptl("lilrae", "install", project)
    installed = snapshot(project)
    assert {name for name in before if installed[name] != before[name]} == {SCRIPT, RED}
    aptl("lilrae", "install", project)
    (project / RED).unlink()
    subprocess.run([project / SCRIPT], check=True, env={"PATH": "/usr/bin:/bin"}, capture_output=True)
    assert snapshot(project) == installed
    status = aptl_json("lilrae", "status", project)
    assert (list(status["servers"].values()), status["differences"]) == (["aptl-mcp"] * 8, [])

    config = (project / "mcp/mcp-red/docker-lab-config.json").rename(project / "moved")
    aptl("lilrae", "uninstall", project)
    config.rename(project / "mcp/mcp-red/docker-lab-config.json")
    assert snapshot(project) == before
    assert "was not installed" in aptl("lilrae", "uninstall", project).stdout
    assert snapshot(project) == before


def test_an_upgrade_of_the_lab_is_noticed_and_its_new_script_is_what_comes_back(project):
    aptl("lilrae", "install", project)
    (project / SCRIPT).write_text("#!/bin/sh\n# the next release\n")
    assert "Only some of our files" in aptl("lilrae", "status", project, code=1).stdout
    aptl("lilrae", "install", project)
    aptl("lilrae", "status", project)
    aptl("lilrae", "uninstall", project)
    assert "the next release" in (project / SCRIPT).read_text()


def test_an_install_that_fails_half_way_leaves_the_labs_own(project):
    saved(b"not a folder", project / "mcp/mcp-wazuh/build")
    before = snapshot(project)
    assert "mcp-wazuh/build" in aptl("lilrae", "install", project, code=1).stderr
    assert snapshot(project) == before


@pytest.mark.parametrize("command", ["install", "status", "uninstall"])
def test_another_folder_is_refused(command, tmp_path):
    saved({}, tmp_path / "aptl.json")
    assert "is not a LilRAE project" in aptl("lilrae", command, tmp_path, code=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["aptl.json"]


def test_a_launcher_whose_python_is_gone_says_so(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", '/gone/"py$thon')
        aptl("lilrae", "install", project)
    ended = subprocess.run([program("node"), project / RED], capture_output=True, text=True)
    assert (ended.returncode, 'Cannot start /gone/"py$thon' in ended.stderr) == (1, True)
    assert "cannot start aptl-mcp" in aptl("lilrae", "status", project, code=1).stdout


def test_an_untested_release_with_the_same_contract_is_installed(project):
    (project / "pyproject.toml").write_text('[project]\nversion = "99.0.0"\n')
    assert "99.0.0 is not tested" in aptl("lilrae", "install", project).stdout


def test_each_difference_of_contract_is_named_and_stops_an_install(project):
    edit(project / "src/aptl/workbench/profiles.py", '"kali_info"', '"kali_reboot"')
    edit(project / "mcp/mcp-soar/docker-lab-config.json", '"timeout"', '"retry_policy"')
    edit(project / "containers/kali-capture/sshd_config", "APTL_TRACE_ID", "APTL_SEAT_ID")
    edit(project / "src/aptl/backends/raes_evidence_acquisition.py", "mcp-side/sessions", "census")
    saved(b"process.env.LILRAE_MCP_NEW_THING", project / "mcp/mcp-red/src/new.ts")
    before = snapshot(project)

    refusal = aptl("lilrae", "install", project, code=1).stderr
    named = (
        "lack kali_reboot",
        "add kali_info",
        "retry_policy",
        "APTL_SEAT_ID",
        "mcp-side/sessions",
        "NEW_THING",
    )
    assert [name for name in named if name not in refusal] == []
    assert snapshot(project) == before
    assert len(aptl_json("lilrae", "status", project, code=1)["differences"]) == len(named)
    aptl("lilrae", "install", project, "--force")
