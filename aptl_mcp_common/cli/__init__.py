"""The `aptl-mcp` command line.

Each command has its own module or package. A command imports its implementation only when it runs, so that
`--help` is fast.
"""

import click

from .. import __version__
from ..errors import AptlError
from ..features.lilrae.command import lilrae
from ..features.lilrae.option import project_option, record_option
from ..util.text import printable
from .access.command import access
from .approvals import approvals
from .audit import audit
from .call.command import call
from .chat.command import chat
from .check.command import check
from .client_config.command import client_config
from .console import console
from .debrief import debrief
from .demo.command import demo
from .doctor.command import doctor
from .exercise import exercise
from .intel.command import intel
from .list_servers import list_servers
from .new.command import new
from .serve.command import serve
from .tools import tools
from .trust import trust

for _command in (call, check, client_config, doctor, serve):
    _command.params.append(project_option())
for _command in (audit, console, debrief, exercise.commands["stop"], *approvals.commands.values()):
    _command.params.append(record_option())
exercise.commands["start"].params.append(record_option(starts_exercise=True))


class _ErrorReportingGroup(click.Group):
    """A command group that prints the library's errors as a message instead of a traceback."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except AptlError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(
    cls=_ErrorReportingGroup,
    commands=[
        access,
        approvals,
        audit,
        call,
        chat,
        check,
        client_config,
        console,
        debrief,
        demo,
        doctor,
        exercise,
        intel,
        lilrae,
        list_servers,
        new,
        serve,
        tools,
        trust,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: aptl-mcp serve red wazuh",
)
@click.version_option(__version__, prog_name="aptl-mcp", message="%(prog)s %(version)s")
def main() -> None:
    """MCP servers for a purple-team training lab, each made from a JSON config.

    A TARGET is the name of a shipped server, or the path of a config.
    """
    from ..util.logs import log_to_stderr

    log_to_stderr()
