"""What `aptl-mcp lilrae status` reports about a project."""

import subprocess
from dataclasses import dataclass
from typing import Self

from .contract import TESTED_RELEASES, compare
from .installing import Owner, installed_python, owner_of
from .project import ENTRY_POINT, Project

_IMPORT_SECONDS = 30


@dataclass(frozen=True)
class Status:
    """Whose servers are in place, and whether ours fit the project's release."""

    project: str
    release: str | None
    tested: bool
    servers: dict[str, Owner]
    build_script: Owner
    differences: list[str]
    """How the release's contract differs from the one that we meet."""
    unchecked: list[str]
    problems: list[str]
    """What keeps an installation from working, each with its remedy."""

    @classmethod
    def of(cls, project: Project) -> Self:
        servers = {server.name: owner_of(server / ENTRY_POINT) for server in project.servers}
        script, comparison, release = owner_of(project.build_script), compare(project), project.release
        owners, problems = {script, *servers.values()}, []
        again = f"Run `aptl-mcp lilrae install {project.folder}` again."
        if "aptl-mcp" in owners and len(owners) > 1:
            problems.append(f"Only some of our files are in place, as after an upgrade of the lab. {again}")
        if "aptl-mcp" in owners and not _has_our_package(python := installed_python(project)):
            problems.append(f"The launchers' Python ({python or 'unknown'}) cannot start aptl-mcp. {again}")
        tested, found = release in TESTED_RELEASES, (comparison.differences, comparison.unchecked)
        return cls(str(project.folder), release, tested, servers, script, *found, problems)

    def about_release(self) -> list[str]:
        """Return the lines that say whether the release is tested, and how it differs."""
        release = f"LilRAE {self.release}" if self.release else "This project's unknown release of LilRAE"
        tested = ", ".join(TESTED_RELEASES)
        lines = [f"{release} is {'a tested release' if self.tested else f'not tested; {tested} is'}."]
        if self.differences:
            lines += ["Its contract differs from the one that our servers meet:"]
            lines += [f"  - {difference}" for difference in self.differences]
        elif not self.tested:
            lines.append("No difference was found in what it asks of its servers.")
        return lines + [f"The project has no {name}, so that was not compared." for name in self.unchecked]

    def __str__(self) -> str:
        owners = {**self.servers, "build script": self.build_script}
        rows = [f"  {name:<18}{owner}" for name, owner in owners.items()]
        return "\n".join([f"Servers in {self.project}:", *rows, *self.about_release(), *self.problems])


def _has_our_package(python: str | None) -> bool:
    """Return whether it works with no variables and no home of ours, as a seat starts it."""
    try:
        command = [python or "", "-I", "-c", "import aptl_mcp_common"]
        return not subprocess.run(command, capture_output=True, timeout=_IMPORT_SECONDS).returncode
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return False
