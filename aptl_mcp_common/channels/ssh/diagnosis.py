"""The SSH steps of `aptl-mcp doctor`: name, port, host key and login."""

from ...diagnostics.report import Report
from ...diagnostics.steps import reach
from ...errors import StepFailedError, ToolError
from .connecting import connect
from .target import SSHTarget


async def diagnose(target: SSHTarget, report: Report) -> None:
    await _check_first_hop(target, report)
    await _check_login(target, report)


async def _check_first_hop(target: SSHTarget, report: Report) -> None:
    """Check the name and the port of the jump host, or of the target if there is none."""
    first, prefix = (target.jump, f"{report.block}.jump_host") if target.jump else (target, report.block)
    if not first.ssh_config:  # an ssh_config may replace the name and the port
        keys = {"host_config_key": f"{prefix}.container_ip", "port_config_key": f"{prefix}.ssh_port"}
        await (await reach(report, first.host, first.port, **keys, hint=first.hint)).aclose()


async def _check_login(target: SSHTarget, report: Report) -> None:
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
