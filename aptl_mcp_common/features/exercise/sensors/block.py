"""The `alerts` block of a config, and its `doctor` check, which every source gets."""

import time
from functools import partial

from aptl_mcp_common.blocks import BlockKind
from aptl_mcp_common.concurrency.workers import run_in_worker
from aptl_mcp_common.config.alerts import AlertSource
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics import STEP_SECONDS, Check, Report
from aptl_mcp_common.errors import AptlError, StepFailedError
from aptl_mcp_common.text.wording import counted

from .damage import Outcome
from .sources import Reading, config_source

_PERIOD_SECONDS = 3600


async def _check(config: Config, report: Report) -> None:
    """Read the last hour as the console would: in a worker, which can be stopped."""
    try:
        outcome = await run_in_worker(_read_recent, config, seconds=STEP_SECONDS)
    except TimeoutError:
        report.note("alerts", f"The last hour was not read in {STEP_SECONDS} s.", "unknown")
        return
    except AptlError as error:
        raise StepFailedError("alerts", str(error), "alerts") from None
    if outcome.failures:
        raise StepFailedError("alerts", " ".join(outcome.failures), "alerts")
    found = f"It has {counted(outcome.events, 'event')} from the last hour."
    is_well = outcome.events and outcome.is_complete
    report.note("alerts", " ".join([found, *outcome.warnings]), "ok" if is_well else "warning")


def _read_recent(config: Config) -> Outcome:
    reading, now = Reading(config_source(config), lambda event: None), time.time()
    reading.run(now - _PERIOD_SECONDS, now)
    return reading.outcome


KIND = BlockKind(
    AlertSource,  # type: ignore[type-abstract]  # it hands over to the subclass that `type` names
    checks=lambda block, config: [Check("alerts", partial(_check, config))],
)
