"""The limit on how many shells one caller of a shared server may have open."""

from collections.abc import Callable

from ..tool import LimitedResource

SHELLS = "shells"
DEFAULT_MAX_SHELLS = 32


def shell_resource(open_shells: Callable[[str], int]) -> LimitedResource:
    """Declare shells as a limited resource. `open_shells` counts those of the caller that it is given."""
    return LimitedResource(
        name=SHELLS,
        default_limit=DEFAULT_MAX_SHELLS,
        held_by=open_shells,
        acquired_by=("run_command", "interactive_session", "background_session"),
        refusal="You have reached the limit of {limit} shells, counting sessions and running commands. "
        "Close a session, or wait for a command to end.",
    )
