"""The clone is only read, and an unusable one gets a clear error."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.outside import program
from support.repositories import fixes_by_sha, history_agent, module


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


async def test_nothing_that_the_clones_config_names_is_run_and_nothing_is_written(repository, trial):
    marker, script = Path("ran").absolute(), Path("note-a-run").absolute()
    script.write_text(f"#!/bin/sh\ntouch {marker}\n")
    script.chmod(0o755)
    repository.git("replace", trial.fixed, trial.answer)
    for key in "diff.external", "diff.mine.textconv", "diff.mine.command", "core.fsmonitor", "core.pager":
        repository.git("config", key, script)
    (repository.path / ".git/info").mkdir(exist_ok=True)
    (repository.path / ".git/info/attributes").write_text("* diff=mine\n")
    before = files_of(repository.path)

    async with history_agent(repository, ref="v1.2") as agent:
        context = await agent.ok("get_security_context")
        await agent.ok("get_vulnerability_leads")

    assert [(sha, fix["functions"]) for sha, fix in fixes_by_sha(context).items()] == [
        (trial.answer, ["serve"])
    ]
    assert not marker.exists()
    assert files_of(repository.path) == before


@pytest.mark.parametrize(("flag", "cause"), [("--depth=1", "shallow"), ("--filter=blob:none", "partial")])
async def test_an_incomplete_clone_is_refused(repository, trial, flag, cause):
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.git("clone", "-q", "--no-checkout", flag, repository.path.as_uri(), "../copy")

    async with history_agent(SimpleNamespace(path=Path("copy")), ref="v1.2") as agent:
        assert cause in (await agent.fails("get_security_context"))["error"]


@pytest.mark.parametrize("command", [["clone", "-q", "--bare", "."], ["worktree", "add", "-q"]])
async def test_a_bare_clone_and_a_worktree_are_read(repository, trial, command):
    repository.git(*command, "../copy")

    async with history_agent(SimpleNamespace(path=Path("copy")), ref="v1.2") as agent:
        assert [*fixes_by_sha(await agent.ok("get_security_context"))] == [trial.answer]


async def test_a_folder_inside_a_clone_is_not_taken_for_it(repository):
    (inside := repository.path / "inside").mkdir()

    async with history_agent(SimpleNamespace(path=inside), ref="v1.0") as agent:
        error = (await agent.fails("get_security_context"))["error"]

    assert "not a git clone" in error
    assert str(inside) not in error


async def test_unusual_paths_and_a_commit_that_no_ref_reaches_are_read(repository):
    fix = repository.commit("Fix an overflow", {"my sources/päth.py": module(parse="1")})
    repository.commit("Fix an overflow again", {"my sources/päth.py": module(parse="2")})
    last = repository.head
    repository.git("reset", "-q", "--hard", "v1.0")

    async with history_agent(repository, ref=last.upper()) as agent:
        fixes = fixes_by_sha(await agent.ok("get_security_context"))

    assert fixes[fix]["files"] == ["my sources/päth.py"]
    assert fixes[last]["functions"] == ["parse"]


async def test_a_commit_with_an_impossible_date_is_listed_without_one(repository):
    fix = repository.commit("Fix an overflow", {"parser.py": module(parse="1")}, tag="v1.1", day=10**7)

    async with history_agent(repository, ref="v1.1") as agent:
        assert fixes_by_sha(await agent.ok("get_security_context"))[fix]["date"] is None


async def test_a_missing_store_is_an_error_and_not_an_empty_answer(repository):
    async with history_agent(repository, ref="v1.0", store="absent.db") as agent:
        assert "history.store" in (await agent.fails("get_security_context"))["error"]
    async with history_agent(repository, ref="v1.0") as agent:
        assert "history.store" in (await agent.fails("search_vulnerabilities", query="x"))["error"]


async def test_a_git_that_hangs_is_ended(repository, monkeypatch, tmp_path):
    (git := tmp_path / "git").write_text("#!/bin/sh\nexec sleep 600\n")
    git.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("aptl_mcp_common.features.intel.history.git.TIMEOUT_SECONDS", 0.05)

    async with history_agent(repository, ref="v1.0") as agent:
        assert "git took more than 0.05 s" in (await agent.fails("get_security_context"))["error"]


async def test_a_clone_that_expands_past_the_limit_is_refused(repository, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.features.intel.history.git.MAX_OUTPUT_BYTES", 50_000)
    repository.commit("Fix an overflow\n\n" + "x" * 100_000, {"parser.py": ""}, tag="v1.1")

    async with history_agent(repository, ref="v1.1") as agent:
        assert "limit of 50,000 bytes" in (await agent.fails("get_security_context"))["error"]


@pytest.mark.parametrize(
    ("width", "depth", "has_files", "cause"),
    [(10, 12, True, "bytes of paths"), (10, 12, False, "bytes of paths"), (1, 65, True, "64 levels")],
)
async def test_a_few_trees_that_stand_for_too_many_paths_are_refused(
    repository, width, depth, has_files, cause
):
    def tree_of(entries):
        command = [program("git"), "-C", repository.path, "mktree"]
        return subprocess.check_output(command, input=entries, text=True).strip()

    repository.commit("Start", {"parser.py": module(parse="1")})
    tree = repository.git("rev-parse", "HEAD^{tree}") if has_files else tree_of("")
    for _ in range(depth):
        tree = tree_of("".join(f"040000 tree {tree}\td{n}\n" for n in range(width)))
    repository.git("tag", "v1.1", repository.git("commit-tree", tree, "-p", "HEAD", "-m", "Fix an overflow"))

    async with history_agent(repository, ref="v1.1") as agent:
        assert cause in (await agent.fails("get_security_context"))["error"]


async def test_a_file_too_large_to_be_source_is_not_read(repository, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.features.intel.history.git.MAX_OUTPUT_BYTES", 50_000)
    monkeypatch.setattr("aptl_mcp_common.features.intel.history.git.MAX_FILE_BYTES", 10_000)
    repository.commit("Fix an overflow", {"parser.py": module(parse="1")})
    repository.commit("Add a table", {"parser.py": "x" * 100_000}, tag="v1.1")

    async with history_agent(repository, ref="v1.1") as agent:
        assert (await agent.ok("get_vulnerability_leads"))["total"] == 1
