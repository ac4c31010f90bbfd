"""The debrief reads seeded, harmless lines, and real bash runs them with a program that logs its calls."""

import random
import shlex
import subprocess
from pathlib import Path

from aptl_mcp_common.features.exercise.debrief.commands import Shell, parse_command
from aptl_mcp_common.features.exercise.debrief.hosts import Hosts
from aptl_mcp_common.features.exercise.file import validate_exercise
from support.debriefing import Lab

HOSTS = Hosts(validate_exercise("test", Lab().exercise))
STUB = '#!/bin/sh\nprintf "%s\\n" "$PWD $*" >>"$LOG"\n'
WORDS = [
    *("a", "-x", "--k=v", "/p/q.txt", "'two words'", '"two words"', r"a\ b", "'$V'", '"$V"', "$V", "${V}x"),
    *("$V/$W.txt", "a$V$W/x", "\"$V\"'$W'", r"\$V", "$L", '"$L"', "{a,b}", "x{1..3}", "{08..10}", "'{a,b}'"),
    *(
        "p{a,b}{c,d}",
        "a#b",
        '"a\'b"',
        "'a\"b'",
        r'"a\"b"',
        r"$'a\tb'",
        "é",
        "http://h/a?b=1",
        '"a;b"',
        r"a\;b",
    ),
    *(
        "$(echo sub)",
        '"$(echo s t)"',
        "`echo tick`",
        "'$(stub no)'",
        r'"\$(stub no)"',
        "$(seq 2)",
        "$E",
        "a=b",
    ),
    *("${E:-default}", "u@h:p", "$(printf '%s-' a b)", "1", "0", "%", "+", "a,b", "$V-$W", '"$V $W"', "{}"),
    *('x"$(echo a)"y', "${V%v}z", "${L#l}", "${TOP##*/}", "$(seq -w 9 10)", "$(pwd)/f", "~/f"),
]


def simple(chance):
    return " ".join(["stub", *chance.choices(WORDS, k=chance.randrange(4))])


def line(chance, depth):
    """Return a line in which each branch is either taken or known not to be."""
    if not depth:
        return simple(chance)
    one, other = line(chance, depth - 1), line(chance, chance.randrange(depth))
    quoted, end = shlex.quote(one), f"END{depth}"
    return chance.choice(
        [
            f"{one}; {other}",
            f"{one}\n{other}",
            f"{one} && {{ {other}; }}",
            f"{simple(chance)} | {simple(chance)}",
            f"{simple(chance)} >/dev/null 2>&1 last",
            f"{simple(chance)} \\\n last",
            f"( {one} ); {other}",
            f"{{ {one}; }} 2>/dev/null",
            f"cd $TOP/a; {one}",
            f"cd $TOP/a/b && cd .. && {{ {one}; }}",
            f"(cd $TOP/a/b; {one}); {other}",
            f"cd $TOP/a | true; {one}",
            f"pushd $TOP/a >/dev/null; {one}; popd >/dev/null; {other}",
            f"cd $TOP/a; cd b; cd - >/dev/null; {one}",
            f"V=new{depth}; {one}",
            f"export W='w {depth}'; {one}",
            f"V=brief {simple(chance)}; {other}",
            f"for V in p 'q r'; do {one}; done",
            f"for W in {{1..2}}\ndo {one}\ndone",
            f"if true; then {one}; fi",
            f"false && {{ {one}; }}; {other}",
            f"true || {{ {one}; }}; {other}",
            f"f{depth}() {{ stub $1; {one}; }}; f{depth} given",
            f"function never {{ {one}; }}; {other}",
            f"alias unused={quoted}; {other}",
            f"# {simple(chance)}\n{other}",
            f"echo {quoted} >/dev/null",
            f"printf '%s\\n' {quoted} | bash",
            f"bash -c {quoted}",
            f"eval {quoted}",
            f"bash <<< {quoted}",
            f"{{ bash <<'{end}'\n{one}\n{end}\n}}",
            f"{{ cat <<'{end}' | bash\n{one}\n{end}\n}}",
            f"{{ cat >/dev/null <<'{end}'\n{one}\n{end}\n}}",
            f"{{ cat <<{end} >/dev/null && stub after\nstub no $(stub yes $V) `stub tick`\n{end}\n}}",
            f"X=$( {one} ); {other}",
            f'echo "a $( {one} ) b" >/dev/null',
            f"cat <( {one} )",
            f'[ -z "$( {simple(chance)} )" ]',
            f"env A=1 timeout 9 nice -n 1 {simple(chance)}",
            "echo x y | xargs -n1 stub each",
            "printf 'x\\ny\\n' | xargs -I{} stub /{}/",
        ]
    )


def differences(top, seeds):
    """Yield each line for which bash and the debrief do not agree on the calls and their folders."""
    (top / "a/b").mkdir(parents=True)
    (top / "stub").write_text(STUB)
    (top / "stub").chmod(0o755)
    variables = {"V": "v", "W": "w", "L": "l m", "E": "", "TOP": str(top), "HOME": str(top)}
    for seed in seeds:
        text, log = line(random.Random(seed), 1 + seed % 3), top / f"{seed}.log"
        log.touch()
        environment = variables | {"PATH": f"{top}:/usr/bin:/bin", "LOG": str(log)}
        subprocess.run(["bash", "-c", text], cwd=top, env=environment, stdin=subprocess.DEVNULL, check=False)
        ran = sorted(tuple(one.split()) for one in log.read_text().splitlines())
        command = parse_command(text, HOSTS, Shell(folder=str(top), variables=variables, program="bash"))
        read = sorted((one.folder, *one.arguments) for one in command.invocations if one.program == "stub")
        if read != ran:
            yield text, ran, read


def test_the_same_programs_run_with_the_same_arguments_in_the_same_folders():
    assert not list(differences(Path.cwd().resolve(), range(200)))
