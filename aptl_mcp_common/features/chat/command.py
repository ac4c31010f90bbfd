"""The flags and help of `aptl-mcp chat`."""

from functools import partial
from typing import Any

import click

from aptl_mcp_common.cli.options import (
    env_file_option,
    http_options,
    limit_option,
    patterns_option,
    require_http_for,
    tool_option,
)


@click.command(
    epilog="\b\nExamples:\n  aptl-mcp chat knowledge wazuh --http 127.0.0.1:8001\n"
    '  aptl-mcp chat knowledge --ask "What is CVE-2021-44228?"'
)
@click.argument("targets", metavar="TARGET...", nargs=-1)
@env_file_option
@tool_option
@click.option("--allow-writes", is_flag=True, help="Also offer the tools that change things.")
@patterns_option("--approve", "approve", "Make calls to tools that match wait for `aptl-mcp approvals`.")
@click.option("--ask", "question", metavar="QUESTION", help="Answer this once, in the terminal.")
@click.option("--http", "address", metavar="HOST:PORT", help="Serve at /v1. The flags below need this.")
@http_options
@limit_option("--max-rate", 5, "The most chats per second that a caller may start, on average.")
@limit_option("--max-body", 2**20, "The most bytes in a request.")
def chat(
    targets: tuple[str, ...],
    env_file: str | None,
    only_tools: list[str],
    allow_writes: bool,
    approve: list[str],
    question: str | None,
    address: str | None,
    **http: Any,
) -> None:
    """Answer questions with a language model and the targets' tools, as an OpenAI-compatible service.

    LLM_BASE_URL, LLM_MODEL and LLM_API_KEY name the provider. Clients send AGENT_API_KEY, or a token
    from the access file. With MCP_URL and no TARGET, the tools are those of that MCP server.

    Only tools that read are offered, and a shell server's tools only if --tool names them.
    `aptl-mcp doctor` checks the provider, with one short request.
    """
    if (question is None) == (address is None):
        raise click.UsageError('Give either --http HOST:PORT or --ask "QUESTION".')
    if question is not None and not question.strip():
        raise click.UsageError("--ask needs a question.")
    if address is None:
        require_http_for(http)
    from .running import ask, run_agent, serve

    use = partial(ask, question=question) if question else partial(serve, address=address or "", flags=http)
    run_agent(use, targets, env_file, only_tools=only_tools, approve=approve, allow_writes=allow_writes)
