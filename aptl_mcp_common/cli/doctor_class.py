"""`doctor --access-file`: the shared targets that callers use, and each caller's own."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..config.loading import Draft
from ..config.shipped import shipped_configs
from ..diagnostics import Check, Report, Step
from ..doctor import run_checks
from ..errors import AptlError
from ..lab import current_lab
from ..serving.access.file import read_grants
from ..serving.access.grants import Grant
from ..serving.access.targets import check_own_targets, has_own, is_granted
from ..text.wording import counted


async def check_class(
    targets: Sequence[str], env_file: str | None, checks: Mapping[str, Sequence[Check]], access_file: Path
) -> list[Report]:
    """Return what `run_checks` does, and then the callers' reports. The targets default to their servers."""
    grants = read_grants(access_file)
    servers = dict.fromkeys(server for grant in grants.values() for server in grant.servers)
    chosen = targets or [server for server in servers if server in shipped_configs()]
    drafts = {}
    for target in chosen:
        with suppress(AptlError):  # `run_checks` reports it
            draft = current_lab().read_config(target, env_file)
            draft.validate()
            drafts[target] = draft

    def is_used(target: str, block: str) -> bool:
        """A shared target is left out if every caller of its server has one of their own."""
        users = [grant for grant in grants.values() if is_granted(grant, drafts[target])]
        return not (users and all(has_own(grant, drafts[target], block, access_file) for grant in users))

    shared, own = await asyncio.gather(
        run_checks(chosen, env_file, checks, is_used), check_own_targets(drafts, grants, access_file)
    )
    return [
        *shared,
        *own,
        *_locked_out(grants, access_file),
        *(() if targets else _unchecked(grants, drafts)),
    ]


def _unchecked(grants: Mapping[str, Grant], drafts: Mapping[str, Draft]) -> Iterator[Report]:
    known = {*shipped_configs(), *(draft.document["server"]["name"] for draft in drafts.values())}
    servers = (server for one in grants.values() if one.values or one.env_file for server in one.servers)
    for server in dict.fromkeys(one for one in servers if one not in known):
        detail = "Callers have their own values for this server. To check them, give each config as a TARGET."
        yield Report(server, "", steps=[Step("config", "failed", detail)])


def _locked_out(grants: Mapping[str, Grant], access_file: Path) -> Iterator[Report]:
    report = Report(str(access_file), "")
    if expired := [name for name, grant in grants.items() if grant.has_expired]:
        remedy = "Import the roster again, or run access set NAME --expires WHEN."
        report.note("expired", f"{', '.join(expired)}. {remedy}", "warning")
    if paused := [name for name, grant in grants.items() if grant.paused]:
        report.note("paused", f"{', '.join(paused)}. Run access resume --all.", "warning")
    if report.steps:
        yield report


def describe(reports: Sequence[Report]) -> str:
    """Return the reports as text, with one line for a caller's target that passes every step."""
    own = [report for report in reports if report.caller]
    passed = [report for report in own if all(step.status in ("ok", "skipped") for step in report.steps)]
    parts = [str(report) for report in reports if not report.caller]
    parts.append("\n".join(f"ok  {report.heading}" for report in passed))
    parts += [str(report) for report in own if report not in passed]
    if own:
        callers = dict.fromkeys(report.caller for report in own)
        down = dict.fromkeys(str(report.caller) for report in own if not report.ok)
        verdict = f"{len(down)} failed: {', '.join(down)}" if down else "all work"
        parts.append(f"Checked the own targets of {counted(len(callers), 'caller')}: {verdict}.")
    return "\n\n".join(filter(None, parts))
