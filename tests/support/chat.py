"""A scripted model provider, and the chat service in this process."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import httpx2
from openai import AsyncOpenAI

from aptl_mcp_common import Runtime, Tool, ToolError
from aptl_mcp_common.features.chat.agent import Agent
from aptl_mcp_common.features.chat.http import ChatFrontEnd
from aptl_mcp_common.features.chat.settings import KEY_VARIABLE, ChatSettings
from aptl_mcp_common.serving.web.server import HttpServer, HttpSettings

from .https import Answer, https_service
from .shared_lab import IDLE_API, TOKEN

PROVIDER_KEY = "sk-the-providers-own-key"
MODEL = "vulnerability-agent"
QUESTION = [{"role": "user", "content": "What is there?"}]


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def call_delta(name=None, arguments=None, **keys):
    """Return a chunk with one piece of a tool call."""
    function = {
        key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None
    }
    return chunk(tool_calls=[{**keys, **({"function": function} if function else {})}])


def stream(*events, done=True):
    """Return a streamed answer. An event that is a function is awaited in its place."""

    async def body():
        for event in events:
            if callable(event):
                await event()
            else:
                yield event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode()
        if done:
            yield b"data: [DONE]\n\n"

    return Answer(body(), headers={"content-type": "text/event-stream"})


def says(text):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}


def calls(*names, text=None, arguments="{}"):
    function = {"arguments": arguments}
    asked = [{"id": f"id{n}", "function": {**function, "name": name}} for n, name in enumerate(names)]
    return {"choices": [{"message": {"content": text, "tool_calls": asked}, "finish_reason": "tool_calls"}]}


def in_turn(*answers):
    """Return a provider that gives these answers, one for each request."""
    remaining = iter(answers)
    return lambda request: next(remaining)


def provider_variables(provider):
    return {
        "LLM_BASE_URL": f"{provider.url}/v1",
        "LLM_MODEL": "some-model",
        "LLM_API_KEY": PROVIDER_KEY,
        "LLM_CA_CERT": provider.ca_file,
    }


def offered(request):
    return [tool["function"]["name"] for tool in request.json.get("tools", ())]


def results(request):
    """Return the tools' replies in a request to the provider."""
    messages = request.json["messages"]
    return [json.loads(one["content"])["untrusted_data"] for one in messages if one["role"] == "tool"]


class Tools:
    """A tool that reads, one that writes and one that never ends. They note their calls."""

    def __init__(self):
        self.ran = []
        self.waiting, self.cancelled = asyncio.Event(), asyncio.Event()
        schema = {"properties": {"text": {"type": "string"}}}
        self.all = [
            Tool("echo", "Echoes.", self._run, arguments=schema, read_only=True),
            Tool("change", "Changes.", self._run, arguments=schema),
            Tool("wait", "Waits.", self._wait, read_only=True),
        ]

    async def _run(self, arguments, context):
        self.ran.append(arguments)
        if arguments.get("text") == "fail":
            raise ToolError("It went wrong.")
        return arguments

    async def _wait(self, arguments, context):
        self.waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()


@dataclass
class Service:
    provider: object
    tools: Tools
    client: AsyncOpenAI
    http: httpx2.AsyncClient

    async def ask(self, messages=QUESTION, **options):
        completion = await self.client.chat.completions.create(model=MODEL, messages=messages, **options)
        return completion.choices[0].message.content

    async def chunks(self, **options):
        return await self.client.chat.completions.create(
            model=MODEL, messages=QUESTION, stream=True, **options
        )

    async def streamed(self):
        return "".join([one.choices[0].delta.content or "" async for one in await self.chunks()])


@asynccontextmanager
async def chat_service(script, *, variables=(), allow_writes=False, rate=100, runtime=(), **http_settings):
    """Serve `Tools` with a provider that answers as `script` does."""
    tools, url = Tools(), asyncio.Future()
    async with https_service(script) as provider:
        settings = ChatSettings.read(provider_variables(provider) | dict(variables))
        agent = Agent(
            Runtime(IDLE_API, tools=tools.all, **dict(runtime)), settings, allow_writes=allow_writes
        )
        http_settings = {
            "address": "127.0.0.1:0",
            "token": TOKEN,
            "token_variable": KEY_VARIABLE,
            **http_settings,
        }
        front_end = partial(ChatFrontEnd, agent=agent, chats_per_second=rate)
        server = HttpServer(agent.runtime, HttpSettings(**http_settings), [front_end])
        serving = asyncio.create_task(server.serve(url.set_result))
        try:
            options = {"base_url": await url, "headers": {"authorization": f"Bearer {TOKEN}"}}
            async with httpx2.AsyncClient(**options, trust_env=False, verify=False, timeout=60) as http:
                yield Service(
                    provider, tools, AsyncOpenAI(base_url=url.result(), api_key=TOKEN, http_client=http), http
                )
        finally:
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving
