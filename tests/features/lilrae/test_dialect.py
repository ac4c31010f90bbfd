import subprocess
from pathlib import Path

import pytest

from aptl_mcp_common.features.lilrae.dialect import VerbatimBash, verbatim_assignment
from aptl_mcp_common.shell.dialects.base import script_in
from support.outside import program

COMMAND = "touch first\ntouch second"
SESSION = script_in("aptl_mcp_common.features.lilrae", "functions.sh") + '__aptl_load() { eval "$3"; }\n'


@pytest.mark.parametrize(
    ("before", "sent", "after"),
    [
        (SESSION, VerbatimBash().frame(COMMAND, "T0KEN"), ""),
        ("", verbatim_assignment(COMMAND), 'eval "$__aptl"'),
    ],
    ids=["session", "one-shot"],
)
def test_a_command_that_is_cut_short_on_its_way_runs_nothing(before, sent, after):
    def files_after(text):
        subprocess.run(
            [program("bash"), "-c", f'{before}eval "$1"; {after}', "bash", text], capture_output=True
        )
        return sorted(path.name for path in Path().iterdir())

    assert files_after(sent[: sent.index("touch second")]) == []
    assert files_after(sent) == ["first", "second"]
