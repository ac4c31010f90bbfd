"""What a wrapper around the login prints, and the ids under which it records."""

from aptl_mcp_common.channels.recording_ids import reserve_recording_id
from aptl_mcp_common.files.writing import state_folder
from support.agent import agent_for, config_with
from support.command import saved
from support.outside import program
from support.sshd import ssh_server

# dd holds all output until the end, so the farewell comes in the same chunk as the end marker.
TALKATIVE = '{{ {} -qc "$SSH_ORIGINAL_COMMAND" /dev/null; echo farewell; }} | dd obs=1M 2>/dev/null'


async def test_what_follows_the_end_marker_is_not_output():
    with ssh_server(settings=[f"ForceCommand {TALKATIVE.format(program('script'))}"]) as box:
        async with agent_for(config_with(containers={"box": box.container()})) as agent:
            output = (await agent.ok("run_command", command="printf 'a\\r'; exit 3"))["output"]
    assert (output["stdout"], output["stderr"], output["code"]) == ("a\r", "", 3)


def test_no_id_is_given_twice_and_a_term_of_ids_takes_one_bounded_file():
    saved(b"", state_folder() / "session-ids/from-an-earlier-release")
    names = ["from-an-earlier-release", "main", *(f"session-{number}" for number in range(500))]
    first, second = [list(map(reserve_recording_id, names)) for _ in range(2)]

    assert first[1:] == names[1:]
    assert len({*first, *second, "from-an-earlier-release"}) == 2 * len(names) + 1
    assert sum(path.stat().st_size for path in state_folder().rglob("*")) <= 2**20
    assert len(list(state_folder().rglob("*"))) <= 2
