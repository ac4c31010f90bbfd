"""Says what each shell tool does on which account, so that a gate holds for all that can do the same."""

from dataclasses import dataclass

from ...channels.targets import target_of
from ...config.models import Config
from ...text.host_names import canonical_host

_TOOLS_BY_KIND = {
    "run": ("run_command", "session_command", "session_input"),
    "write": ("write_file", "upload_file"),
    "read": ("read_file", "download_file"),
    "list": ("list_files",),
    "open": ("interactive_session", "background_session"),
    "close": ("close_session", "close_all_sessions"),
}
# Typing into a shell, or writing one of its start-up files, runs a command just as well.
_WAYS_TO_RUN_A_COMMAND = (*_TOOLS_BY_KIND["run"], *_TOOLS_BY_KIND["write"], "download_file")
_DONE_BY_A_COMMAND = ("run", "write", "read", "list")


@dataclass(frozen=True)
class Act:
    """One kind of thing that a tool does on one account of a machine."""

    account: object
    kind: str
    can_run_a_command: bool

    def can_do(self, gated: object) -> bool:
        return (
            isinstance(gated, Act)
            and self.account == gated.account
            and (self.kind == gated.kind or (self.can_run_a_command and gated.kind in _DONE_BY_A_COMMAND))
        )


def acts_of(config: Config) -> dict[str, list[Act]]:
    """Return the acts of each tool, on every container that the config serves."""
    # The server's name stands for its containers too, since a caller's own values may still complete them.
    accounts: list[object] = [config.server.name]
    for target in (target_of(one) for one in config.served_containers.values() if not one.unset):
        host, _, port = target.address.rpartition(":")
        accounts.append((target.user, canonical_host(host), port))
    return {
        tool: [Act(account, kind, tool in _WAYS_TO_RUN_A_COMMAND) for account in accounts]
        for kind, tools in _TOOLS_BY_KIND.items()
        for tool in tools
    }
