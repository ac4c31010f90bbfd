"""Each test holds every way to the files to the same result."""

import asyncio
import base64
import hashlib
import json
import os
import random
import tempfile
import tracemalloc
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from aptl_mcp_common.channels.ssh import sftp
from aptl_mcp_common.shell.files import local, remote, shell
from support.account import give_to_account
from support.file_servers import WAYS, agent_on, file_server, names_in
from support.jobs import eventually
from support.pages import examples

NOISE = random.Random(1).randbytes(300_000)


@pytest.fixture(scope="module", params=WAYS)
def host(request):
    with file_server(request.param) as server:
        yield server


@pytest.fixture
def folder(host):
    return give_to_account(Path(tempfile.mkdtemp(dir=host.home)))


@pytest.fixture
async def agent(host, tmp_path):
    async with agent_on(host, transfer_folder=str(tmp_path)) as agent:
        yield agent


def put(host, path, content=b"old", mode=0o644):
    path.write_bytes(content)
    give_to_account(path).chmod(mode)
    return path


def content_of(reply):
    return base64.b64decode(reply["content"]) if reply["encoding"] == "base64" else reply["content"].encode()


async def pages(agent, tool, path):
    replies = [await agent.ok(tool, path=str(path))]
    while "next_offset" in replies[-1]:
        replies.append(await agent.ok(tool, path=str(path), offset=replies[-1]["next_offset"]))
    assert not any("truncated" in reply for reply in replies)
    return replies


async def why_not(agent, tool, path, **arguments):
    arguments |= {"content": "new"} if tool == "write_file" else {}
    return (await agent.fails(tool, path=str(path), **arguments))["error"].partition(f"{path}: ")[2]


@pytest.mark.parametrize("text", ["", "no newline", "\ufeffé€😀\r\n\x1b[31m\x03\x04\x1e\x1f\n.\n\n"])
async def test_text_comes_back_as_it_went(agent, folder, text):
    path, size = str(folder / "file"), len(text.encode())
    reply = await agent.ok("write_file", path=path, content=text)
    assert reply == {"success": True, "path": path, "bytes": size, "created": True}
    assert Path(path).read_bytes() == text.encode()
    page = {"size": size, "offset": 0, "bytes": size, "encoding": "text", "content": text}
    assert await agent.ok("read_file", path=path) == {"success": True, "path": path, **page}


async def test_other_bytes_travel_as_base64(agent, folder):
    await agent.ok(
        "write_file", path=f"{folder}/f", content=base64.encodebytes(NOISE).decode(), encoding="base64"
    )
    assert (folder / "f").read_bytes() == NOISE
    replies = await pages(agent, "read_file", folder / "f")
    assert {reply["encoding"] for reply in replies} == {"base64"}
    assert b"".join(map(content_of, replies)) == NOISE


async def test_pages_fit_the_reply_and_split_no_character(host, folder):
    text = 'é😀"\\\x01\n€' * 300
    async with agent_on(host, limit=1000) as agent:
        replies = await pages(agent, "read_file", put(host, folder / "f", text.encode()))
    assert len(replies) > 3
    assert "".join(reply["content"] for reply in replies) == text


async def test_parts_of_a_file(agent, host, folder):
    path = put(host, folder / "f", "0123456789é".encode())
    for part, wanted in [
        ({"offset": 2, "length": 3}, b"234"),
        ({"offset": -4}, "89é".encode()),
        ({"offset": -99, "length": 1}, b"0"),
        ({"offset": 10, "length": 1}, b"\xc3"),
        ({"offset": 99}, b""),
    ]:
        reply = await agent.ok("read_file", path=str(path), **part)
        assert (content_of(reply), reply["size"]) == (wanted, 12)
    with path.open("r+b") as file:
        file.seek(2**36)
        file.write(b"far")
    assert (await agent.ok("read_file", path=str(path), offset=-3))["content"] == "far"


async def test_a_file_that_misstates_its_size(agent):
    version = Path("/proc/version").read_text()
    reply = await agent.ok("read_file", path="/proc/version")
    assert (reply["content"], reply["size"]) == (version, len(version))
    reply = await agent.ok("read_file", path="/proc/version", offset=6, length=7)
    assert (reply["content"], reply["size"], reply["next_offset"]) == ("version", None, 13)


async def test_paths_start_at_home(agent, host, folder):
    path = put(host, folder / "f")
    for start in ("", "~/", "./", "~//"):
        assert (await agent.ok("read_file", path=f"{start}{folder.name}/f"))["path"] == str(path)
    assert (await agent.ok("list_files"))["path"] == str(host.home)


async def test_every_name_can_be_written_listed_and_read(agent, folder):
    plain = [" a b ", "line\nbreak\n", "-rf", 'it\'s "x"', "$(touch x);`y`*", "é😀", "a\\x2db\\", "n" * 255]
    names = {name: name.encode() for name in plain} | {"caf\\xe9": b"caf\xe9", "caf\\x5cxe9": b"caf\\xe9"}
    for name in names:
        await agent.ok("write_file", path=f"{folder}/{name}", content=name)
        assert (await agent.ok("read_file", path=f"{folder}/{name}"))["content"] == name
    assert {os.fsencode(name) for name in names_in(folder)} == set(names.values())
    listed = (await agent.ok("list_files", path=str(folder)))["entries"]
    assert [entry["name"] for entry in listed] == sorted(names, key=names.get)


async def test_a_listing_describes_each_kind(agent, host, folder):
    put(host, folder / ".file", mode=0o4750)
    (folder / "folder").mkdir(0o700)
    (folder / "link").symlink_to("no where\n")
    os.mkfifo(folder / "pipe", 0o600)
    for path in folder.iterdir():
        os.utime(path, (0, 86_400), follow_symlinks=False)
    when = {"modified": "1970-01-02T00:00:00Z"}
    assert (await agent.ok("list_files", path=f"{folder}/"))["entries"] == [
        {"name": ".file", "type": "file", "size": 3, "mode": "4750", **when},
        {"name": "folder", "type": "folder", "mode": "0700", **when},
        {"name": "link", "type": "link", "mode": "0777", "target": "no where\n", **when},
        {"name": "pipe", "type": "pipe", "mode": "0600", **when},
    ]


async def test_a_long_listing_is_paged_up_to_a_limit(agent, folder, monkeypatch):
    assert (await agent.ok("list_files", path=str(folder)))["entries"] == []
    for number in range(900):
        (folder / f"{number:04}").touch()
    replies = await pages(agent, "list_files", folder)
    assert len(replies) > 1
    assert [entry["name"] for reply in replies for entry in reply["entries"]] == names_in(folder)
    for module in (remote, sftp, shell):
        monkeypatch.setattr(module, "MAX_ENTRIES", 50)
    assert "more than 50 entries" in await why_not(agent, "list_files", folder)


async def test_refusals_give_the_reason_and_change_nothing(agent, host, folder):
    put(host, folder / "read-only", mode=0o444)
    put(host, folder / "unreadable", mode=0o200)
    put(host, folder / "plain")
    os.mkfifo(folder / "pipe")
    (folder / "circle").symlink_to("circle")
    modes = {"locked": 0o555, "no-entry": 0o444, "no-reading": 0o111}
    for name in modes:
        (folder / name).mkdir()
        put(host, give_to_account(folder / name) / "mine")
    before = sorted(folder.rglob("*"))
    for name, mode in modes.items():
        (folder / name).chmod(mode)
    for tool, name, reason in [
        ("read_file", "absent", "it does not exist"),
        ("read_file", "plain/x", "it does not exist"),
        ("read_file", "circle", "it does not exist"),
        ("read_file", "unreadable", "permission denied"),
        ("read_file", "locked", "it is a folder, not a file"),
        ("read_file", "pipe", "it is a pipe, not a file"),
        ("read_file", "/dev/zero", "it is a device, not a file"),
        ("list_files", "absent", "it does not exist"),
        ("list_files", "plain", "it is a file, not a folder"),
        ("list_files", "no-entry", "permission denied"),
        ("list_files", "no-reading", "permission denied"),
        ("write_file", "read-only", "permission denied"),
        ("write_file", "locked/new", "permission denied"),
        ("write_file", "locked/mine", "its folder is not writable"),
        ("write_file", "absent/new", f"there is no folder {folder}/absent"),
        ("write_file", "locked", "it is a folder, not a file"),
        ("write_file", "pipe", "it is a pipe, not a file"),
        ("write_file", "circle", "its symbolic links form a loop"),
    ]:
        assert (await why_not(agent, tool, folder / name)).startswith(reason), (tool, name)
    for name in *modes, "unreadable":
        (folder / name).chmod(0o700)
    assert sorted(folder.rglob("*")) == before
    assert {path.read_bytes() for path in before if path.is_file()} == {b"old"}


@pytest.mark.root
async def test_a_write_that_would_change_the_owner_is_refused(agent, host, folder):
    theirs = put(host, folder / "theirs", mode=0o666)
    os.chown(theirs, 0, 0)
    assert (await why_not(agent, "write_file", theirs)).startswith("replacing it would change its owner")
    assert (names_in(folder), theirs.read_bytes()) == (["theirs"], b"old")


async def test_a_write_goes_through_links_and_keeps_the_mode(agent, host, folder):
    real = put(host, folder / "real", mode=0o4751)
    (folder / "near").symlink_to("real")
    (folder / "far").symlink_to(folder / "near")
    (folder / "dangling").symlink_to("made")
    assert not (await agent.ok("write_file", path=f"{folder}/far", content="new"))["created"]
    assert (real.read_text(), real.stat().st_mode & 0o7777) == ("new", 0o4751)
    await agent.ok("write_file", path=f"{folder}/dangling", content="new")
    assert [name for name in names_in(folder) if not (folder / name).is_symlink()] == ["made", "real"]


async def test_a_write_can_set_a_mode_and_make_folders(agent, host, folder, tmp_path):
    path = folder / "a/b/run"
    assert "pass make_folders" in await why_not(agent, "write_file", path)
    await agent.ok("write_file", path=str(path), content="x", mode="750", make_folders=True)
    assert path.stat().st_mode & 0o7777 == 0o750
    for mode in ("0600", "4711", "000"):
        await agent.ok("write_file", path=str(put(host, path)), content="x", mode=mode)
        assert path.stat().st_mode & 0o7777 == int(mode, 8)
        path.unlink()
    put(host, path)
    assert f"{path} is a file" in await why_not(agent, "write_file", path / "c/d", make_folders=True)
    (tmp_path / "tool").write_text("x")
    upload = {"local_path": "tool", "mode": "755", "make_folders": True}
    await asyncio.gather(*(agent.ok("upload_file", path=f"{folder}/c/d/{n}", **upload) for n in range(6)))
    assert [one.stat().st_mode & 0o777 for one in (folder / "c/d").iterdir()] == [0o755] * 6


async def test_many_links_each_have_their_own_target(agent, folder):
    for number in range(120):
        (folder / str(number)).symlink_to(f"to-{number}")
    entries = (await agent.ok("list_files", path=str(folder)))["entries"]
    assert [entry["target"] for entry in entries] == [f"to-{name}" for name in names_in(folder)]


async def test_bad_input_writes_nothing(agent, folder):
    for arguments, cause in [
        ({"content": "a?b=", "encoding": "base64"}, "not base64"),
        ({"content": "", "mode": "rwx"}, 'such as "644"'),
        ({"content": "x" * (4 * 2**20 + 1)}, "at most 4 MiB"),
        ({"content": "", "path": f"{folder}/a\0b"}, "NUL"),
        ({"content": "", "path": f"{folder}/{'n' * 256}"}, "each name in it at most 255"),
    ]:
        assert cause in (await agent.fails("write_file", **{"path": f"{folder}/f", **arguments}))["error"]
    assert names_in(folder) == []


async def test_many_calls_at_once_are_not_crossed(agent, folder):
    async def there_and_back(name):
        await agent.ok("write_file", path=f"{folder}/{name}", content=name)
        assert (await agent.ok("read_file", path=f"{folder}/{name}"))["content"] == name

    await asyncio.gather(*(there_and_back(str(number)) for number in range(20)))


async def test_a_transfer_streams_there_and_back(agent, host, folder, tmp_path):
    on_a_terminal = "ForceCommand " + str(host.folder) in (host.folder / "sshd_config").read_text()
    content = NOISE * (4 if on_a_terminal else 70)  # a terminal takes its input slowly
    (tmp_path / "out").write_bytes(content)
    await agent.ok("list_files")
    tracemalloc.start()
    up = await agent.ok("upload_file", local_path="out", path=f"{folder}/f")
    down = await agent.ok("download_file", path=f"{folder}/f", local_path="new/folder/back")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 2**20
    assert up["sha256"] == down["sha256"] == hashlib.sha256(content).hexdigest()
    assert (tmp_path / "new/folder/back").read_bytes() == (folder / "f").read_bytes() == content
    assert (names_in(tmp_path), names_in(folder)) == (["new", "out"], ["f"])


async def test_a_failed_download_leaves_the_folder_as_it_was(agent, host, folder, tmp_path, monkeypatch):
    (tmp_path / "kept").write_text("old")
    unreadable = put(host, folder / "f", mode=0o200)
    for name in ("kept", "new/file"):
        assert "permission denied." in await why_not(agent, "download_file", unreadable, local_path=name)
    monkeypatch.setattr(local, "MAX_FILE_BYTES", 2)
    assert "at most" in (await agent.fails("download_file", path="/proc/version", local_path="kept"))["error"]
    assert "at most" in (await agent.fails("upload_file", path=f"{folder}/g", local_path="kept"))["error"]
    assert (names_in(tmp_path), (tmp_path / "kept").read_text()) == (["kept"], "old")


@pytest.mark.parametrize("by", ["timeout", "cancelling", "closing", "a lost connection"])
async def test_an_interrupted_write_leaves_the_old_file_and_no_litter(host, folder, tmp_path, by):
    path = put(host, folder / "f")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(4 * 2**30)
    async with agent_on(host, transfer_folder=str(tmp_path)) as agent:
        await agent.ok("list_files")
        timeout = 500 if by == "timeout" else 60_000
        call = asyncio.create_task(
            agent.fails("upload_file", local_path="huge", path=str(path), timeout=timeout)
        )
        if by == "timeout":
            assert (await call)["timed_out"]
        else:
            await eventually(lambda: any(draft.stat().st_size for draft in folder.glob(".aptl-*")))
        if by == "a lost connection":
            for process in psutil.Process(host.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "@notty" in " ".join(process.cmdline()):
                        process.kill()
            assert "was lost" in (await call)["error"]
        call.cancel()
        if by != "closing":
            await eventually(lambda: names_in(folder) == ["f"])
            assert (await agent.ok("read_file", path=str(path)))["content"] == "old"
    await eventually(lambda: names_in(folder) == ["f"])
    assert path.read_text() == "old"


@pytest.mark.parametrize("way", WAYS)
async def test_a_full_disk_leaves_the_old_file_and_no_litter(way):
    with file_server(way, small_disk=True) as host:
        async with agent_on(host) as agent:
            await agent.ok("write_file", path="small/f", content="old")
            error = (await agent.fails("write_file", path="small/f", content="x" * 2**21))["error"]
            assert "disk may be full" in error or "No space left" in error
            entries = (await agent.ok("list_files", path="small"))["entries"]
            assert [entry["name"] for entry in entries] == ["f"]
            assert (await agent.ok("read_file", path="small/f"))["content"] == "old"


async def test_a_server_is_asked_for_sftp_once(agent, monkeypatch):
    await agent.ok("list_files")
    monkeypatch.delattr("aptl_mcp_common.channels.ssh.transport.speaks_sftp")
    await agent.ok("list_files")


async def test_the_example_in_the_docs(agent, host):
    for example in examples("shells.md", "jsonl")[0].strip().split("\n\n"):
        call, reply = map(json.loads, example.replace("/home/kali", str(host.home)).splitlines())
        assert await agent.ok(call["tool"], **call["arguments"]) == reply
