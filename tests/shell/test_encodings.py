"""A POSIX target's commands, input and output are in the config's encoding."""

import pytest

from aptl_mcp_common import ConfigError, ToolError, load_config
from aptl_mcp_common.shell.job import Job
from support.agent import config_with
from support.jobs import eventually

# The second byte of 乗 in GBK, and of 表 in Shift JIS, is a backslash.
SAMPLES = {"gbk": "中文乗", "shift_jis": "表", "latin-1": "café"}
LOGIN = {"container_ip": "127.0.0.1", "ssh_user": "tester"}


@pytest.mark.parametrize("encoding", SAMPLES)
async def test_text_is_converted_both_ways(manager, server, encoding):
    text, target = SAMPLES[encoding], server.target(encoding=encoding)
    session = await manager.open_session(target)
    for run in (session.run, lambda command: manager.run(target, command)):
        result = await run(f"printf %s '{text}' | tee {encoding}")
        assert (result.stdout, (server.home / encoding).read_bytes()) == (text, text.encode(encoding))
        with pytest.raises(ToolError, match=f"{encoding}, has no '🙂'"):
            await run("echo 🙂")


@pytest.mark.parametrize("kind", ["bash"])
async def test_input_folders_and_broken_characters(manager, server):
    session = await manager.open_session(server.target(encoding="gbk"))
    assert (await session.run(r"printf '\326'; sleep 0.05; printf '\320\326'")).stdout == "中�"
    await session.run("mkdir -p 目录; cd 目录; exit")
    job = session.submit(Job("echo ready; head -n 1 >typed; pwd", 30))
    await eventually(lambda: job.stdout.size)
    session.type("中文\n")
    assert (await job.result()).stdout == f"ready\n{server.home}/目录\n"
    assert (await session.run("od -An -tx1 typed")).stdout == " d6 d0 ce c4 0a\n"


@pytest.mark.parametrize(("typed", "name"), [("GBK", "gbk"), ("UTF8", "utf-8"), ("Shift_JIS", "shift_jis")])
def test_a_config_names_any_encoding_that_extends_ascii(typed, name):
    config = load_config(config_with(containers={"box": {**LOGIN, "encoding": typed}}))
    assert config.served_containers["box"].encoding == name


@pytest.mark.parametrize(
    ("shell", "encoding"),
    [("bash", "utf-16"), ("bash", "iso2022_jp"), ("sh", "hex"), ("sh", "x"), ("cmd", "gbk")],
)
def test_other_encodings_are_refused(shell, encoding):
    with pytest.raises(ConfigError, match=f"encoding.*must be .*not '{encoding}'"):
        load_config(config_with(containers={"box": {**LOGIN, "shell": shell, "encoding": encoding}}))
