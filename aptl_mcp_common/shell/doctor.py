"""The `doctor` checks of a `containers` block: name, port, host key, login and shell."""

from collections.abc import Iterator
from functools import partial

from ..channels.ssh.connecting import connect
from ..channels.ssh.target import SSHTarget, target_of
from ..config.containers import Container
from ..config.models import Config
from ..diagnostics.report import Check, Report
from ..diagnostics.steps import STEP_SECONDS, reach, require_variables
from ..errors import StepFailedError, ToolError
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
    first, prefix = (target.jump, f"{report.block}.jump_host") if target.jump else (target, report.block)
    if not first.ssh_config:  # an ssh_config may replace the name and the port
        keys = {"host_key": f"{prefix}.container_ip", "port_key": f"{prefix}.ssh_port"}
        await (await reach(report, first.host, first.port, **keys, hint=first.hint)).aclose()
    await _log_in(report, target)
    await _try_shell(report, target)


async def _log_in(report: Report, target: SSHTarget) -> None:
    try:
        connection = await connect(target)
    except ToolError as error:
        if host_key_state := error.details.get("host_key"):
            report.note("host key", str(host_key_state))
        step, key = str(error.details["step"]), f"{report.block}.{error.details['config_key']}"
        # An open port may not speak SSH. The failure then replaces the step that passed.
        report.steps[:] = [one for one in report.steps if target.jump or one.step != step]
        raise StepFailedError(step, str(error), key) from None
    async with connection:
        host_key = connection.get_server_host_key()
    pinned = target.host_key_fingerprint or target.known_hosts
    fingerprint = host_key.get_fingerprint() if host_key else "trusted"
    report.note("host key", fingerprint if pinned else f"{fingerprint}, trusted on first use")
    report.note("login", f"as {target.user}")


async def _try_shell(report: Report, target: SSHTarget) -> None:
    posix, key = target.shell in ("bash", "sh"), f"{report.block}.shell"
    try:
        async with SSHConnectionManager() as manager:
            session = await manager.open_session(target)
            result = await session.run(f"echo {_GREETING}{_POSIX_DIALECT * posix}", timeout=STEP_SECONDS)
    except ToolError as error:
        raise StepFailedError("shell", str(error), key) from None
    before, greeted, dialect = result.stdout.strip().partition(_GREETING)
    if before or not greeted or dialect not in ("", "bash", "zsh") or result.exit_code != 0:
        printed = (result.stdout + result.stderr).strip()[:200]
        detail = f"echo ended with the code {result.exit_code}, and printed {printed!r}."
        raise StepFailedError("shell", detail, key)
    # The opposite mismatch is harmless: bash and zsh run code that is written for sh.
    if target.shell == "bash" and not dialect:
        raise StepFailedError("shell", "The login shell is neither bash nor zsh. Set shell to sh.", key)
    report.note("shell", f"{dialect or target.shell} runs commands")
