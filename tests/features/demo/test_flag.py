"""`--demo` stands for a target."""

import pytest

from aptl_mcp_common import start_server
from support.command import aptl


@pytest.mark.parametrize("words", [["serve"], ["client-config", "--client", "codex"]])
def test_it_is_suggested_when_there_is_nothing_to_serve(words):
    assert "Give a config's path, --demo, or any of" in aptl(*words, code=2).stderr


def test_it_cannot_add_a_shell_to_an_entry_point(capsys):
    with pytest.raises(SystemExit, match="2"):
        start_server("wazuh", argv=["--demo"])

    assert "No such option" in capsys.readouterr().err
