"""Runs each case in cases.json in a new session, on each kind of target.

A step has a command (`run`, in which `{long}` stands for 100,000 letters) and what must come of it:
`output`, a pattern that the output `matches`, an `exit_code`, or that it `times_out`.
"""

import json
import re
from pathlib import Path


async def test_every_case_comes_out_right(agent):
    cases = json.loads(Path(__file__).with_name("cases.json").read_text())
    assert len(cases) >= 30
    for case in cases:
        session_id = (await agent.ok("interactive_session"))["session_id"]
        for step in case["steps"]:
            command = step["run"].replace("{long}", "x" * 100_000)
            timeout = step.get("timeout", 10_000)
            reply = await agent.call(
                "session_command", session_id=session_id, command=command, timeout=timeout
            )
            assert meets(reply, step), (case["name"], step, reply)
        await agent.ok("close_session", session_id=session_id)


def meets(reply, step):
    text, code = reply["output"] + reply["stderr"], reply["exit_code"]
    expected_code = step.get("exit_code", code)
    return (
        (text.rstrip("\n") == step["output"] if "output" in step else True)
        and re.search(step.get("matches", ""), text)
        and (code not in (0, None) if expected_code == "nonzero" else code == expected_code)
        and (not step.get("times_out") or (reply["timed_out"] and code is None))
    )
