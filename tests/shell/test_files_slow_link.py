"""File operations on a link that is slow, or that breaks."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from aptl_mcp_common.channels.ssh import sftp
from support.account import give_to_account
from support.agent import agent_for, config_with
from support.file_servers import names_in
from support.jobs import eventually
from support.slow_link import slow_link

over_sftp = pytest.mark.parametrize("kind", ["bash"])
either_way = pytest.mark.parametrize("kind", ["bash", "wrapped"])


@pytest.fixture
def folder(server):
    return give_to_account(Path(tempfile.mkdtemp(dir=server.home)))


@asynccontextmanager
async def linked_agent(server, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**30)
    async with slow_link(server.port) as link:
        container = server.container(ssh_port=link.port, transfer_folder=str(tmp_path))
        async with agent_for(config_with(containers={"box": container})) as agent:
            await agent.ok("list_files")
            yield agent, link


async def upload_under_way(agent, folder):
    call = asyncio.create_task(agent.fails("upload_file", local_path="huge", path=f"{folder}/f"))
    await eventually(lambda: any(draft.stat().st_size for draft in folder.iterdir()))
    return call


@either_way
async def test_a_temporary_file_is_removed_when_a_slow_link_drops(server, folder, tmp_path):
    async with linked_agent(server, tmp_path) as (agent, link):
        call = await upload_under_way(agent, folder)
        link.delay = 0.1
        link.drop()
        assert (await call)["error"].endswith("The next call reconnects. No file is left half written.")
        assert names_in(folder) == []


@over_sftp
async def test_a_temporary_file_that_cannot_be_removed_is_named(server, folder, tmp_path, caplog):
    async with linked_agent(server, tmp_path) as (agent, link):
        call = await upload_under_way(agent, folder)
        link.down = True
        link.drop()
        error = (await call)["error"]
    (draft,) = folder.iterdir()
    assert f"The temporary file {draft} may remain" in error
    assert str(draft) in caplog.text


@over_sftp
async def test_a_channel_that_broke_while_idle_fails_no_call(server, folder, tmp_path):
    async with linked_agent(server, tmp_path) as (agent, link):
        link.drop()
        await agent.ok("write_file", path=f"{folder}/f", content="new")
    assert names_in(folder) == ["f"]


@over_sftp
async def test_calls_share_a_channel_even_after_a_refusal(server, folder, tmp_path, monkeypatch):
    opened, open_channel = [], sftp.SFTPChannels._open_channel
    monkeypatch.setattr(
        sftp.SFTPChannels, "_open_channel", lambda self: opened.append(self) or open_channel(self)
    )
    async with linked_agent(server, tmp_path) as (agent, _):
        for _ in range(3):
            await agent.ok("write_file", path=f"{folder}/f", content="new")
            await agent.ok("read_file", path=f"{folder}/f")
            await agent.fails("read_file", path=f"{folder}/absent")
        assert len(opened) == 1
