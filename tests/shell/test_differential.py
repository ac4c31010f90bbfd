"""Generated commands give what the same shell gives when it is run directly."""

import random
import shlex
import subprocess

from support.outside import program

SEED = 20_240_229
COMMANDS = 120
ALPHABET = "ab Z09\t\n'\"\\$`!#%&*()[]{}<>|;~^?=-é日🙂\x01\x03\x04\x11\x13\x15\x1a\x1c\x1e\x1f\x7f\r"


def word(draw):
    size = draw.choice([0, 1, 3, 10, 40, 40, 1500, 6000])
    return shlex.quote("".join(draw.choices(ALPHABET, k=size)))


def simple(draw):
    name = draw.choice("uvw")
    return draw.choice(
        [
            lambda: f"printf %s {word(draw)}",
            lambda: f"printf '%s\\n' {word(draw)} >&2",
            lambda: f"{name}={word(draw)}",
            lambda: f'printf "<%s>" "${name}"',
            lambda: 'echo "status $?"',
            lambda: f"(exit {draw.choice([0, 1, 2, 127, 130, 255])})",
            lambda: f"seq {draw.choice([1, 3, 2000])}",
            lambda: f"printf %s {word(draw)} | wc -c",
            lambda: f"{{ cat <<'END'\n{''.join(draw.choices(ALPHABET, k=30))}\nEND\n}}",
            lambda: f"cd {draw.choice(['/', '/usr', '/usr/bin'])}",
            lambda: "pwd",
            lambda: "false",
            lambda: "printf 'a\\377\\0b'",
        ]
    )()


def compound(draw, depth=3):
    if not depth or draw.random() < 0.25:
        return simple(draw)
    one, two = compound(draw, depth - 1), compound(draw, depth - 1)
    return draw.choice(
        [
            f"{one}; {two}",
            f"{one}\n\n{two}",
            f"{one} && {two}",
            f"{one} ||\n{two}",
            f"{one} # note\n{two}",
            f"( {one} ); {two}",
            f"if {one}; then {two}; fi",
            f"for n in 1 2; do {one}; done",
            f"f{depth}() {{ {one}; }}; f{depth}",
            f"{{ {one}; }} 2>&1 | cat",
        ]
    )


def commands():
    draw = random.Random(SEED)
    return [compound(draw) for _ in range(COMMANDS)]


def directly(kind, script, tmp_path):
    shell = {"ash": [program("busybox"), "ash"], "wrapped": [program("bash")]}.get(kind) or [program(kind)]
    (tmp_path / "script").write_bytes(script.encode())
    return [*shell, tmp_path / "script"]


async def test_a_session_agrees_with_one_script_of_the_same_commands(session, kind, tmp_path):
    boundary = 's=$?; printf "@@@%s@@@" $s; (exit $s)'
    script = "cd /\n" + "".join(f"{command}\n{boundary}\n" for command in commands())
    direct = subprocess.run(
        directly(kind, script, tmp_path), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    parts = direct.stdout.split(b"@@@")
    await session.run("cd /")
    for command, output, code in zip(commands(), parts[:-1:2], parts[1::2], strict=True):
        result = await session.run(command)
        assert (result.stdout, result.exit_code) == (output.decode(errors="replace"), int(code)), repr(
            command
        )


async def test_one_shot_commands_agree_with_the_shell(manager, server, kind, tmp_path):
    for command in (f"cd /\n{command}" for command in commands()[:40]):
        errors = subprocess.STDOUT if kind == "wrapped" else subprocess.PIPE
        direct = subprocess.run(directly(kind, command, tmp_path), stdout=subprocess.PIPE, stderr=errors)
        result = await manager.run(server.target(), command)
        expected = [(stream or b"").decode(errors="replace") for stream in (direct.stdout, direct.stderr)]
        assert [result.stdout, result.stderr, result.exit_code] == [*expected, direct.returncode], repr(
            command
        )
