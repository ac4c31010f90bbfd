"""The shipped servers, pointed at stand-ins on loopback."""

from contextlib import asynccontextmanager

from .agent import agent_for
from .https import https_service
from .misp_standin import Misp
from .standins import KEY, Cortex, Manager, Shuffle, TheHive

STAND_INS = {
    "wazuh": Manager,
    "indexer": Manager,
    "threatintel": Misp,
    "casemgmt": TheHive,
    "soar": Shuffle,
    "cortex": Cortex,
}
_PREFIXES = {Misp: "MISP", TheHive: "THEHIVE", Shuffle: "SHUFFLE", Cortex: "CORTEX"}


@asynccontextmanager
async def standing_in(kind, monkeypatch, ca=None):
    """Run a stand-in, and set the variables that point the shipped configs at it."""
    async with https_service(kind(), ca=ca) as service:
        if kind is Manager:
            variables = {"WAZUH_API_URL": service.url, "WAZUH_API_CA_CERT": service.ca_file}
            variables |= {"API_USERNAME": "operator", "API_PASSWORD": KEY}
        else:
            prefix = _PREFIXES[kind]
            variables = {
                f"{prefix}_URL": service.url,
                f"{prefix}_API_KEY": KEY,
                "LAB_CA_CERT": service.ca_file,
            }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield service
        assert not service.answer.mistakes


@asynccontextmanager
async def soc_agent(server, monkeypatch):
    async with standing_in(STAND_INS[server], monkeypatch) as service:
        monkeypatch.setenv("WAZUH_INDEXER_URL", service.url)  # so that nothing is sent to the default address
        async with agent_for(server) as agent:
            yield agent, service


async def every_page(agent, tool, /, **arguments):
    """Follow a tool's cursor to the end. Return the items of all pages, and the pages."""
    pages = [await agent.ok(tool, **arguments)]
    while cursor := pages[-1].get("next_cursor"):
        pages.append(await agent.ok(tool, **arguments, cursor=cursor))
    return [item for page in pages for item in page["data"]], pages
