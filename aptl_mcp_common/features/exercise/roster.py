"""The students that an access file names, so that a debrief also shows those who did nothing."""

from pathlib import Path

import click

from aptl_mcp_common.cli.options import EXISTING_FILE

access_option = click.option(
    "--access-file",
    "--access",
    type=EXISTING_FILE,
    envvar="APTL_MCP_ACCESS_FILE",
    show_envvar=True,
    help="Also give a result to this file's callers who are on a team and did nothing.",
)


def read_roster(access_file: Path | None) -> list[str]:
    """Return the names of the file's callers, apart from instructors."""
    if not access_file:
        return []
    from aptl_mcp_common.serving.access.file import read_grants

    return [name for name, grant in read_grants(access_file).items() if not grant.instructor]
