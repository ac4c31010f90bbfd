from support.agent import config_with
from support.command import aptl_json, saved

CHANNEL = """
class Thing(CommandChannel):
    program: str

    def machine_name(self):
        return "box"

    def command_line(self, command, *, terminal):
        return [self.program.split()[0], *command]
"""


def findings_for(program, *flags, code):
    config = config_with(containers={"box": {"channel": {"type": "odd", "program": program}}})
    return aptl_json("check", saved(config), *flags, code=code)[0]


def test_a_channels_missing_program_is_an_absence_and_its_fault_is_a_problem(install):
    install("channel", CHANNEL)

    assert findings_for("env", code=0)["problems"] == []
    assert findings_for("gone", code=1)["problems"][0]["message"] == "there is no program gone on PATH."
    assert findings_for("gone", "--no-secrets", code=0)["not_checked"] == ["containers.box.channel"]
    assert "odd-plugin" in findings_for("", "--no-secrets", code=1)["problems"][0]["message"]
