"""Explains verdicts on request. Each explanation costs a whole debrief, so the latest few are kept."""

import asyncio
import json
from collections.abc import Hashable
from typing import Any

from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.features.classroom.console.state import in_worker

from ..debrief.report import GradedAction
from .builds import Order, cancel, problem_of

_MAX_KEPT = 16

Explanation = dict[str, Any]
"""What `debrief --explain --json` prints, or else `problem`."""


class Explanations:
    """The explanations that were asked for lately. All viewers share them."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Explanation]] = {}

    async def of(
        self, order: Order, action: GradedAction, seconds: float, *, may_retry: bool
    ) -> Explanation | None:
        """Return an action's explanation, or `None` if it is not ready within `seconds`.

        It is worked out again once the debrief has found something else for that action.
        """
        found = action.overruled.verdict if action.overruled else action.verdict
        key = order.round, action.call_id, found, action.alert_count, action.logged_count
        task = self._tasks.pop(key, None)
        if not task or (may_retry and task.done() and "problem" in task.result()):
            task = in_background(_explanation(order, action.call_id))
        self._tasks[key] = task  # now it is the last to be dropped
        if len(self._tasks) > _MAX_KEPT:
            self._tasks.pop(next(iter(self._tasks))).cancel()
        await asyncio.wait([task], timeout=seconds)
        return task.result() if task.done() and not task.cancelled() else None

    async def close(self) -> None:
        await cancel(list(self._tasks.values()))


async def _explanation(order: Order, call_id: str) -> Explanation:
    try:
        return await in_worker("reports", _explain, order, call_id)
    except Exception as error:
        return {"problem": problem_of(error)}


def _explain(order: Order, call_id: str) -> Explanation:
    return dict(json.loads(order.material().explain(call_id, as_json=True)))
