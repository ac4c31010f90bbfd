"""Runs the console's heavy work in worker processes, where it delays no agent."""

from collections.abc import Callable
from typing import Literal, TypeVar, TypeVarTuple

from aptl_mcp_common.concurrency.budgets import current_caller
from aptl_mcp_common.concurrency.workers import Lane, run_in_worker
from aptl_mcp_common.errors import ToolError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_SECONDS = 120


async def in_worker(
    queue: Literal["pages", "reports"], function: Callable[[*Arguments], T], *arguments: *Arguments
) -> T:
    """Return `function(*arguments)`. Each queue has one worker, so a long report holds up no other page."""
    token = current_caller.set(f"console {queue}")
    try:
        lane: Lane = "long" if queue == "reports" else "usual"
        return await run_in_worker(function, *arguments, seconds=MAX_SECONDS, lane=lane)
    except TimeoutError:
        raise ToolError(
            f"This takes more than {MAX_SECONDS} s. Narrow it down, or use the command line."
        ) from None
    finally:
        current_caller.reset(token)
