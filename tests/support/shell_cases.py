"""Runs each case of tests/shell/cases.json in a new session.

A step has a command (`run`, in which `{long}` stands for 100,000 letters) and what must come of it:
`output`, a pattern that the output `matches`, an `exit_code`, or that it `times_out`.
"""

import json
import re

from .outside import PROJECT


async def run_every_case(agent, *, but=None):
    cases = json.loads((PROJECT / "tests/shell/cases.json").read_text())
    assert len(cases) >= 30
    for case in (one for one in cases if one["name"] != but):
        session_id = (await agent.ok("interactive_session"))["session_id"]
        for step in case["steps"]:
            command = step["run"].replace("{long}", "x" * 100_000)
            timeout = step.get("timeout", 10_000)
            reply = await agent.call(
                "session_command", session_id=session_id, command=command, timeout=timeout
            )
            assert _meets(reply, step), (case["name"], step, reply)
        await agent.ok("close_session", session_id=session_id)


def _meets(reply, step):
    text, code = reply["output"] + reply["stderr"], reply["exit_code"]
    expected_code = step.get("exit_code", code)
    return (
        (text.rstrip("\n") == step["output"] if "output" in step else True)
        and re.search(step.get("matches", ""), text)
        and (code not in (0, None) if expected_code == "nonzero" else code == expected_code)
        and (not step.get("times_out") or (reply["timed_out"] and code is None))
    )
