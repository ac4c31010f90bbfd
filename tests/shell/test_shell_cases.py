"""The cases of cases.json, on each kind of SSH target."""

from support.shell_cases import run_every_case


async def test_every_case_comes_out_right(agent):
    await run_every_case(agent)
