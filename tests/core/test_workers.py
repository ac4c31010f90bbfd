import asyncio
import os
import re
import subprocess
import sys
import threading
import time

import anyio
import psutil
import pytest

from aptl_mcp_common import ToolError
from aptl_mcp_common.concurrency.budgets import Budget, current_caller
from aptl_mcp_common.concurrency.workers import MAX_WORKERS, run_in_worker, stop_idle_workers
from aptl_mcp_common.errors import ResponseTooLargeError
from aptl_mcp_common.redaction.secrets import Secrets, redact

ENDLESS = (re.match, r"(a+)+$", "a" * 100 + "!")


@pytest.fixture(autouse=True, scope="module")
def _no_worker_is_left():
    yield
    stop_idle_workers()


async def test_a_worker_is_another_process_and_is_reused():
    assert await run_in_worker(os.getpid) == await run_in_worker(os.getpid) != os.getpid()


async def test_a_worker_has_the_active_secrets():
    with Secrets("hunter2").activate():
        assert await run_in_worker(redact, "a hunter2") == "a [hidden]"
    assert await run_in_worker(redact, "a hunter2") == "a hunter2"


async def test_an_error_arrives_with_its_fields():
    code = "raise ResponseTooLargeError('m', request='r', limit=1, status=2)"
    with pytest.raises(ResponseTooLargeError, match=r"^m$") as failure:
        await run_in_worker(exec, code, {"ResponseTooLargeError": ResponseTooLargeError})

    assert (failure.value.limit, failure.value.details) == (1, {"status": 2})


@pytest.mark.parametrize("cause", ["timeout", "cancellation"])
async def test_the_work_ends_with_its_call(cause):
    worker = psutil.Process(await run_in_worker(os.getpid))

    with pytest.raises(TimeoutError), anyio.fail_after(0.1 if cause == "cancellation" else None):
        await run_in_worker(*ENDLESS, seconds=0.1 if cause == "timeout" else 100)

    worker.wait(30)
    assert await run_in_worker(os.getpid) != worker.pid


async def test_a_worker_that_dies_fails_only_its_own_job():
    with pytest.raises(ToolError, match="ended unexpectedly"):
        await run_in_worker(os._exit, 1)
    with pytest.raises(TypeError, match="cannot pickle"):
        await run_in_worker(id, threading.Lock())

    assert await run_in_worker(abs, -1) == 1


async def test_one_caller_cannot_take_every_worker():
    async def endless():
        current_caller.set("noisy")
        await run_in_worker(*ENDLESS, seconds=1000)

    tasks = [asyncio.create_task(endless()) for _ in range(2 * MAX_WORKERS)]
    await asyncio.sleep(0)

    assert await run_in_worker(abs, -1) == 1
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


@pytest.mark.parametrize(("busy", "free"), [("long", "usual"), ("usual", "quick")])
async def test_many_callers_who_fill_one_lane_hold_up_no_other(busy, free):
    async def endless(caller):
        current_caller.set(caller)
        await run_in_worker(time.sleep, 1000, seconds=1000, lane=busy)

    warm = await run_in_worker(os.getpid, lane=free)
    tasks = [asyncio.create_task(endless(f"caller-{number}")) for number in range(2 * MAX_WORKERS)]
    await asyncio.sleep(0)

    assert await run_in_worker(os.getpid, lane=free) == warm
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


def test_a_forked_process_has_workers_of_its_own():
    script = """
import asyncio, os
from aptl_mcp_common.concurrency.workers import run_in_worker
ask = lambda: asyncio.run(run_in_worker(os.getppid, seconds=20))
ask()
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
assert ask() == os.getpid()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_a_budget_limits_each_caller_and_all_but_leaves_everyone_a_little():
    budget = Budget(per_caller=10, total=15, guaranteed=2)
    with budget.holding("a") as first, budget.holding("b") as second, budget.holding("c") as third:
        assert first(9)
        with budget.holding("a") as again:
            assert not again(2)
        assert [second(7), second(6)] == [False, True]
        assert [third(2), third(1)] == [True, False]
    with budget.holding("a") as alone:
        assert alone(100)
