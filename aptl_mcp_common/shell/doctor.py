"""The `doctor` checks of a `containers` block: the transport's own steps, and then the shell."""

from collections.abc import Iterator
from functools import partial

from ..channels.base import POSIX_SHELLS, Target
from ..channels.targets import target_of
from ..config.containers import Container
from ..config.models import Config
from ..diagnostics import STEP_SECONDS, Check, Report, require_variables
from ..errors import StepFailedError, ToolError
from ..redaction.secrets import redact
from .manager import SSHConnectionManager

_GREETING = "aptl-doctor"
# Expands to "bash" or "zsh" in those shells, and to nothing in a plain sh.
_POSIX_DIALECT = "${BASH_VERSION:+bash}${ZSH_VERSION:+zsh}"


def checks(config: Config) -> Iterator[Check]:
    for name, container in config.served_containers.items():
        yield Check(f"containers.{name}", partial(_check_container, container))


async def _check_container(container: Container, report: Report) -> None:
    if container.enabled is False:
        report.note("all", "enabled is false", "skipped")
        return
    require_variables(container, lambda key: f"{report.block}.{key}")
    target = target_of(container)
    report.address = f"{target.user}@{target.address}"
    try:
        await target.transport().diagnose(report)
    except ToolError as error:  # a plug-in's channel is at fault
        raise StepFailedError("channel", str(error), f"{report.block}.channel") from None
    await _try_shell(report, target)


async def _try_shell(report: Report, target: Target) -> None:
    posix, key = target.shell in POSIX_SHELLS, f"{report.block}.shell"
    try:
        async with SSHConnectionManager() as manager:
            session = await manager.open_session(target)
            notes = session.notes
            result = await session.run(f"echo {_GREETING}{_POSIX_DIALECT * posix}", timeout=STEP_SECONDS)
    except ToolError as error:
        raise StepFailedError("shell", str(error), key) from None
    before, greeted, dialect = result.stdout.strip().partition(_GREETING)
    if before or not greeted or dialect not in ("", "bash", "zsh") or result.exit_code != 0:
        printed = redact(result.stdout + result.stderr).strip()[:200]
        detail = f"echo ended with the code {result.exit_code}, and printed {printed!r}."
        raise StepFailedError("shell", detail, key)
    # The opposite mismatch is harmless: bash and zsh run code that is written for sh.
    if target.shell == "bash" and not dialect:
        raise StepFailedError("shell", "bash is not installed there. Set shell to sh.", key)
    report.note("shell", ". ".join([f"{dialect or target.shell} runs commands", *notes]))
