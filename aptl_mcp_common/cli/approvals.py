"""The `aptl-mcp approvals` command."""

import getpass
import json

import click

from .options import json_option, stacked
from .output import say


@click.group(epilog="Example: aptl-mcp approvals allow 3fa85f64")
def approvals() -> None:
    """Decide the calls that wait for a person, because of --approve.

    Run it as the server's account, with the server's APTL_STATE_DIR.
    """


@approvals.command("list", epilog="Example: aptl-mcp approvals list --json")
@json_option
def list_requests(as_json: bool) -> None:
    """Show each waiting call exactly as it would run. With --json, each is one line."""
    from ..dispatch.approvals import Approvals

    store = Approvals()
    waiting = [request.describe() for request in store.waiting()]
    for request in waiting:
        # JSON in ASCII shows every invisible or look-alike character as an escape.
        if as_json:
            say(json.dumps(request))
            continue
        say("{id}  {caller}  {tool}  {target}  expires {expires_at}".format_map(request))
        for name, value in request["arguments"].items():
            say(f"  {json.dumps(name)[1:-1]}: {json.dumps(value)}")
    if not (waiting or as_json):
        say(f"No call is waiting in {store.folder}.")


_decision_options = stacked(
    click.argument("request_id", metavar="ID"),
    click.option("--reason", metavar="TEXT", help="Why. The record keeps it, and a denial shows it."),
    click.option("--by", metavar="NAME", help="Your name for the record. By default, your account's."),
)


@approvals.command(epilog="Example: aptl-mcp approvals allow 3fa85f64")
@_decision_options
def allow(request_id: str, reason: str | None, by: str | None) -> None:
    """Let a waiting call run, once, and say whether it did."""
    from ..dispatch.approvals import Approvals

    store = Approvals()
    say(store.outcome_of(store.allow(request_id, by=by or _account_name(), reason=reason)))


@approvals.command(epilog="Example: aptl-mcp approvals deny 3fa85f64 --reason 'Out of scope'")
@_decision_options
def deny(request_id: str, reason: str | None, by: str | None) -> None:
    """Refuse a waiting call."""
    from ..dispatch.approvals import Approvals

    request = Approvals().deny(request_id, by=by or _account_name(), reason=reason)
    say(f"Denied {request.tool} for {request.caller}.")


def _account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        raise click.UsageError("Your account has no name. Give one with --by.") from None
