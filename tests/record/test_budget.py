import json
import re

import pytest

from aptl_mcp_common import Limits, Runtime, Tool
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.record import budget
from aptl_mcp_common.record.excerpts import MAX_ARGUMENT_BYTES
from aptl_mcp_common.record.files import record_folder
from support.shared_lab import IDLE_API, recorded

EMOJI = "😀" * 31_900


async def nothing(arguments, context):
    return {}


@pytest.fixture
def runtime():
    return Runtime(IDLE_API, tools=[Tool("note", "", nothing, arguments={"additionalProperties": True})])


async def note(runtime, caller, text):
    return json.loads((await runtime.dispatcher.call("lab_note", {"text": text}, caller)).text)


def record_size():
    return sum(path.stat().st_size for path in record_folder().glob("*.jsonl"))


@pytest.mark.parametrize(
    "text", [EMOJI, "漢" * 31_900, "\x7f" * 31_900, [EMOJI[:50]] * 600, EMOJI * 9], ids=len
)
async def test_arguments_are_limited_in_bytes_as_they_are_written(runtime, text):
    async with runtime:
        await note(runtime, Caller(read_only=True), text)

    assert MAX_ARGUMENT_BYTES / 2 < record_size() < MAX_ARGUMENT_BYTES + 1000
    assert recorded()[0]["truncated"]


async def test_refusals_past_a_callers_budget_are_counted(runtime):
    noisy = Caller("noisy", read_only=True, limits=Limits())
    async with runtime:
        for _ in range(132):
            assert "read-only" in (await note(runtime, noisy, EMOJI))["error"]
        await note(runtime, Caller("quiet", read_only=True), "mine")

    *own, counts = [line for line in recorded() if line["caller"] == "noisy"]
    assert len(own) + int(re.match(r"(\d+) more refused calls", counts["error"])[1]) == 132
    assert record_size() < 1.3 * 2**20
    assert [line["arguments"] for line in recorded() if line["caller"] == "quiet"] == [{"text": "mine"}]


@pytest.mark.parametrize("disk_is_low", [False, True])
async def test_a_caller_that_fills_its_share_of_the_record_is_refused_alone(
    runtime, disk_is_low, monkeypatch
):
    runtime.require_writable_record()
    monkeypatch.setattr(budget, "LOW_DISK_BYTES", 2**60 if disk_is_low else 0)
    noisy = Caller("noisy", limits=Limits())
    async with runtime:
        while (reply := await note(runtime, noisy, EMOJI[:5000]))["success"]:
            assert record_size() < (2 if disk_is_low else 20) * 2**20

        assert "your share of the record" in reply["error"]
        assert reply["retry_after_ms"] > 0
        assert (await note(runtime, Caller("quiet", limits=Limits()), EMOJI))["success"]
