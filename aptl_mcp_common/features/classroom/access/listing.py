"""Formats the callers' rights as a table."""

from collections.abc import Iterator, Mapping

from aptl_mcp_common.serving.access.grants import Grant


def describe_grants(grants: Mapping[str, Grant]) -> str:
    """Format the grants as a table, with a row for each caller."""
    rows = [("CALLER", "SERVERS", "TOOLS")]
    for name, grant in grants.items():
        notes = "; ".join(_notes(grant))
        tools = ",".join(grant.tools) + (f" ({notes})" if notes else "")
        rows.append((name, ",".join(grant.servers) or "-", tools))
    names, servers = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{row[0]:{names}}  {row[1]:{servers}}  {row[2]}" for row in rows)


def _notes(grant: Grant) -> Iterator[str]:
    marks = {"read-only": grant.read_only, "instructor": grant.instructor, "paused": grant.paused}
    yield from (mark for mark, applies in marks.items() if applies)
    if grant.expires:
        yield f"{'expired' if grant.has_expired else 'expires'} {grant.expires:%Y-%m-%d %H:%M %Z}"
    if grant.approve:
        yield f"approve {','.join(grant.approve)}"
    yield from (f"{name}={value}" for name, value in grant.values.items())
    if grant.env_file:
        yield f"env file {grant.env_file}"
