"""Whatever a value holds, each formatter's text gives a real shell that very value."""

import random
import secrets
import subprocess

import pytest

from aptl_mcp_common.shell.dialects import shell_formatter
from support.outside import program

PIECES = [*"ab -=~*?[]{}()<>|&;,#!$%^`\\'\"\t‘’“é日🙂", "$HOME", "%PATH%", "!PATH!", "$(id)", "%1", "  "]
CONTROLS = [*"\n\r\x01\x03\x7f"]


def texts(count, pieces, without=""):
    rng = random.Random(11)
    pieces = [piece for piece in pieces if piece not in set(without)]
    return ["".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "shell"), [("bash", "bash"), ("bash", "zsh"), ("sh", "dash"), ("sh", "busybox")]
)
def test_posix_shells(name, shell, tmp_path):
    formatter, script, expected = shell_formatter(name), [], []
    for text in [*texts(150, PIECES + CONTROLS), "-", "-P", "x\n"]:
        (tmp_path / text).mkdir(exist_ok=True)
        script += [
            formatter.change_folder(str(tmp_path)),
            formatter.change_folder(text),
            formatter.set_variable("VALUE", text),
            f"printf '%s\\0' {formatter.quote(text)} \"$PWD\"; printenv VALUE",
        ]
        expected.append(f"{text}\0{tmp_path / text}\0{text}\n")
    for text in ["", "é'" * 3000]:
        script.append(f"printf '%s\\0' {formatter.quote(text)}")
        expected.append(f"{text}\0")
    command = [program(shell), *(["ash"] if shell == "busybox" else [])]
    printed = subprocess.run(
        command, input="\n".join(script).encode(), capture_output=True, check=True
    ).stdout
    assert printed.decode().split("\0") == "".join(expected).split("\0")


async def test_powershell(windows, manager):
    server, formatter = windows.server("powershell"), shell_formatter("powershell")
    session = await manager.open_session(server.target())
    for text in texts(80, PIECES + CONTROLS):
        folder = server.home / text.replace("\\", "_")  # to PowerShell, a separator everywhere
        folder.mkdir(exist_ok=True)
        steps = [formatter.change_folder(str(folder)), formatter.set_variable("VALUE", text)]
        result = await session.run("; ".join([*steps, formatter.quote(text), "$env:VALUE", "$PWD.Path"]))
        assert (result.stdout, result.stderr) == (f"{text}\n{text}\n{folder}\n", "")


@pytest.mark.xdist_group("wine")
async def test_cmd(windows, manager):
    formatter = shell_formatter("cmd")
    session = await manager.open_session(windows.server("cmd").target())
    for text in texts(80, PIECES):
        await session.run(formatter.set_variable("VALUE", text))
        assert (await session.run("set VALUE")).stdout == f"VALUE={text}\n"
        # echo shows the line that a program would get, and split by the rules of C.
        assert (await session.run(f"echo {formatter.quote(text)}")).stdout == subprocess.list2cmdline(
            [text]
        ) + "\n"
    for text in texts(40, PIECES, without='*?<>|\\"\t'):
        folder = f"\\{secrets.token_hex(4)}{text}z"
        (windows.folder / "wine/prefix/drive_c" / folder[1:]).mkdir()
        await session.run(formatter.change_folder(f"C:{folder}"))
        assert (await session.run("cd")).stdout == f"C:{folder}\n"


def test_cmd_refuses_what_it_cannot_quote():
    with pytest.raises(ValueError, match="line break"):
        shell_formatter("cmd").set_variable("VALUE", "a\nb")


@pytest.mark.parametrize("name", ["bash", "sh", "powershell", "cmd"])
def test_a_name_cannot_carry_a_command(name):
    with pytest.raises(ValueError, match="name of a variable"):
        shell_formatter(name).set_variable("A; echo", "b")
