"""A config imports only what it uses of this feature."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from support.agent import config_with
from support.https import https_service

CALL_AND_LIST_MODULES = """
import asyncio, sys
from aptl_mcp_common import Runtime, load_config
from aptl_mcp_common.dispatch.callers import Caller

async def main():
    async with Runtime(load_config("api.json")) as runtime:
        (name,) = runtime.catalog.entries_for(Caller().name)
        assert (await runtime.dispatcher.call(name, {"a": 7}, Caller())).success

asyncio.run(main())
print(*sorted(name.partition(".soc.")[2] for name in sys.modules if ".features.soc." in name))
"""


@pytest.mark.parametrize(
    ("conversion", "answer", "imported"),
    [
        ("text", {"a": "b"}, []),
        ("pad3", {"a": "b", "hits": {}}, ["conversions", "conversions.ids", "faults"]),
    ],
)
async def test_a_vendors_code_is_imported_only_where_it_is_called_for(conversion, answer, imported):
    params = {"a": f"{{a|{conversion}}}"}
    query = {"url": "/", "arguments": {"a": {"type": "integer"}}, "params": params, "shape": "lower(a)"}
    async with https_service(answer) as service:
        Path("api.json").write_text(json.dumps(config_with(api=service.api, queries={"q": query})))
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", CALL_AND_LIST_MODULES, stdout=-1)
        printed, _ = await process.communicate()

    assert (printed.decode().split(), process.returncode) == (imported, 0)
