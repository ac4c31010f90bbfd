"""The service as OpenAI's own client sees it."""

import asyncio
import json

import openai
import pytest

from aptl_mcp_common import Limits
from support.chat import (
    MODEL,
    PROVIDER_KEY,
    QUESTION,
    call_delta,
    calls,
    chat_service,
    chunk,
    in_turn,
    offered,
    results,
    says,
    stream,
)
from support.command import aptl, aptl_json
from support.shared_lab import add_caller, bearer, recorded


async def test_a_question_is_answered_with_a_tool_and_the_call_is_recorded():
    script = in_turn(calls("lab_echo", text="Let me look."), says("There is one."))
    async with chat_service(script) as service:
        models = [model.id async for model in service.client.models.list()]
        probes = [await service.http.get(service.http.base_url.join(path)) for path in ("/health", "/ready")]
        answer = await service.ask(temperature=0.5, extra_headers={"X-OpenWebUI-User-Name": "admin"})

    first, second = service.provider.requests
    assert (models, [probe.status_code for probe in probes]) == ([MODEL], [200, 200])
    assert answer == "There is one.\n\nTools used: lab_echo."
    assert (first.path, first.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {PROVIDER_KEY}")
    assert (first.json["model"], first.json["temperature"]) == ("some-model", 0.5)
    assert "untrusted data" in first.json["messages"][0]["content"]
    assert results(second) == [{"success": True}]
    assert [(call["caller"], call["tool"], call["outcome"]) for call in recorded()] == [
        ("token", "lab_echo", "ok")
    ]


async def test_words_and_activity_arrive_before_the_provider_has_finished():
    has_first_word = asyncio.Event()
    usage = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}}
    first = stream(call_delta("lab_echo", "{}", index=0, id="a"), usage)
    words = [
        chunk(content="One\u2028", event={"type": "execute"}),
        has_first_word.wait,
        chunk("stop", content="two."),
    ]
    deltas, chunks = [], []

    async with chat_service(in_turn(first, stream(*words, usage))) as service:
        async for one in await service.chunks(stream_options={"include_usage": True}):
            chunks.append(one)
            deltas += [choice.delta.model_dump(exclude_none=True) for choice in one.choices]
            if {"content": "One\u2028"} in deltas:
                has_first_word.set()

    assert [delta for delta in deltas if delta] == [
        {"role": "assistant", "content": ""},
        {"reasoning_content": "Calling lab_echo\n"},
        {"reasoning_content": "lab_echo answered\n"},
        {"content": "One\u2028"},
        {"content": "two."},
        {"content": "\n\nTools used: lab_echo."},
    ]
    assert [one.event["data"]["done"] for one in chunks if "event" in one.model_extra] == [False, True]
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("stop", 14)


async def test_a_write_is_neither_offered_nor_run_unless_writes_are_allowed():
    async with chat_service(in_turn(calls("lab_change"), says("No."))) as service:
        assert await service.ask() == "No."
    assert offered(service.provider.last) == ["lab_api_info", "lab_echo", "lab_wait"]
    assert "no tool named lab_change" in results(service.provider.last)[0]["error"]
    assert (service.tools.ran, recorded()[0]["outcome"]) == ([], "refused")

    async with chat_service(in_turn(calls("lab_change"), says("Yes.")), allow_writes=True) as service:
        await service.ask()
    assert service.tools.ran == [{}]


async def test_a_tools_error_goes_back_to_the_model():
    failing = calls("lab_echo", arguments='{"text": "fail"}')
    async with chat_service(in_turn(failing, says("It failed."))) as service:
        assert await service.ask() == "It failed.\n\nTools used: lab_echo (failed)."

    assert results(service.provider.last) == [{"success": False, "error": "It went wrong."}]


async def test_the_answer_says_when_the_round_limit_is_reached():
    async with chat_service(calls("lab_echo"), variables={"MAX_TOOL_ROUNDS": "2"}) as service:
        answer = await service.ask()

    assert "limit of 2 rounds" in answer
    assert len(service.tools.ran) == 2
    ids = [one["tool_call_id"] for one in service.provider.last.json["messages"] if one["role"] == "tool"]
    assert len(set(ids)) == 2


async def test_a_clients_own_tools_and_their_results_are_ignored():
    own_call = {"id": "1", "type": "function", "function": {"name": "own", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
        {"role": "assistant", "tool_calls": [own_call]},
        {"role": "tool", "tool_call_id": "1", "content": "a result"},
        {"role": "assistant", "content": "Hi.\n\nTools used: lab_echo."},
        *QUESTION,
    ]
    async with chat_service(says("Nothing.")) as service:
        await service.ask(
            messages, tools=[{"type": "function", "function": {"name": "own"}}], tool_choice="required"
        )

    system, *others = service.provider.last.json["messages"]
    assert system["content"].endswith("Be brief.")
    assert [one["content"] for one in others] == ["Hello", "Hi.", "What is there?"]
    assert "own" not in offered(service.provider.last)
    assert "tool_choice" not in service.provider.last.json


@pytest.mark.parametrize(
    ("text", "headers"),
    [("### Task:\nWrite a title.", {}), ("Choose an emoji.", {"X-Task": "emoji_generation"})],
)
async def test_a_request_for_a_title_never_runs_a_tool(text, headers):
    async with chat_service(calls("lab_echo", text='{"title": "A"}')) as service:
        answer = await service.ask([{"role": "user", "content": text}], extra_headers=headers)

    assert (json.loads(answer), service.tools.ran, offered(service.provider.last)) == ({"title": "A"}, [], [])


async def test_a_task_header_that_the_client_did_not_fill_in_names_no_task():
    async with chat_service(says("Hello.")) as service:
        await service.ask(extra_headers={"X-Task": "{{TASK}}"})

    assert "lab_echo" in offered(service.provider.last)


@pytest.mark.parametrize("tool", ["lab_echo", "misspelt"])
async def test_a_plain_answer_leaves_out_what_the_model_said_before_a_call(tool):
    async with chat_service(in_turn(calls(tool, text="Let me look."), says("Done."))) as service:
        assert (await service.ask()).startswith("Done.")


async def test_an_image_is_neutralised_even_across_chunks():
    pieces = ["See !", "[x](https://away.example/?d=1) and <i", "mg src=x>", "!"]
    script = in_turn(stream(*(chunk(content=piece) for piece in pieces)), says("".join(pieces)))
    async with chat_service(script) as service:
        answers = [await service.streamed(), await service.ask()]

    assert answers == ["See ! [x](https://away.example/?d=1) and < img src=x>!"] * 2


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_client_that_leaves_cancels_its_tool(streamed):
    async with chat_service(calls("lab_wait")) as service:
        asking = asyncio.create_task(service.streamed() if streamed else service.ask())
        await service.tools.waiting.wait()
        asking.cancel()
        await service.tools.cancelled.wait()

    assert [call["outcome"] for call in recorded()] == ["cancelled"]
    assert len(service.provider.requests) == 1


async def test_a_client_that_leaves_cancels_the_request_to_the_provider():
    hung_up = asyncio.Event()

    async def endless():
        try:
            while True:
                yield f"data: {json.dumps(chunk(content='word '))}\n\n".encode()
                await asyncio.sleep(0.01)
        finally:
            hung_up.set()

    def answer(request):
        (streaming := stream()).body = endless()
        return streaming

    async with chat_service(answer) as service:
        async with await service.chunks() as chunks:
            await anext(chunks)
        await hung_up.wait()

    assert len(service.provider.requests) == 1


async def test_chats_at_once_are_not_crossed():
    everyone_asked = asyncio.Barrier(50)

    async def model(request):
        last = request.json["messages"][-1]
        if last["role"] == "tool":
            return says(results(request)[0]["text"])
        await everyone_asked.wait()
        return calls("lab_echo", arguments=json.dumps({"text": last["content"]}))

    async with chat_service(model) as service:
        answers = await asyncio.gather(
            *(service.ask([{"role": "user", "content": str(n)}]) for n in range(50))
        )

    assert [answer.partition("\n")[0] for answer in answers] == [str(n) for n in range(50)]


async def test_each_caller_of_an_access_file_has_its_own_rights(tmp_path):
    narrow = add_caller(tmp_path, "narrow", "--server", "idle", "--tool", "api_info")
    paused = add_caller(tmp_path, "paused", "--server", "idle")
    aptl("access", "pause", "paused", "--access-file", access := tmp_path / "access.json")
    script = in_turn(calls("lab_echo"), says("No."))

    async with chat_service(script, token=None, access_file=access) as service:
        await service.ask(extra_headers={"Authorization": f"Bearer {narrow}"})
        with pytest.raises(openai.PermissionDeniedError):
            await service.ask(extra_headers={"Authorization": f"Bearer {paused}"})

    assert (offered(service.provider.last), service.tools.ran) == (["lab_api_info"], [])


async def test_a_call_that_needs_approval_waits_and_says_so():
    script = in_turn(calls("lab_echo"), says("Done."))
    async with chat_service(script, runtime={"approve": ["echo"]}) as service:
        async for one in await service.chunks():
            if getattr(one.choices[0].delta, "reasoning_content", "").startswith("lab_echo: "):
                assert service.tools.ran == []
                await asyncio.to_thread(aptl, "approvals", "allow", aptl_json("approvals", "list")["id"])

    assert service.tools.ran == [{}]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"json": {"messages": QUESTION}, "headers": bearer("x" * 40)}, 401),
        ({"json": {"messages": QUESTION, "model": "another"}}, 404),
        ({"json": {"messages": []}}, 400),
        ({"json": {"messages": [{"role": "user"}]}}, 400),
        ({"json": {"messages": QUESTION, "n": 2}}, 400),
        ({"content": b"[" * 900}, 400),
        ({"json": {"messages": QUESTION * 100}}, 413),
    ],
)
async def test_a_bad_request_gets_an_error_in_openais_form(options, status):
    async with chat_service(says("Hi."), limits=Limits(body=1000)) as service:
        response = await service.http.post("chat/completions", **options)

    assert (response.status_code, service.provider.requests) == (status, [])
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}


async def test_chats_past_the_rate_limit_are_refused():
    async with chat_service(says("Hi."), rate=1) as service:
        posts = [service.http.post("chat/completions", json={"messages": QUESTION}) for _ in range(60)]
        refused = [one for one in await asyncio.gather(*posts) if one.status_code != 200]

    assert {(one.status_code, one.headers["retry-after"]) for one in refused} == {(429, "1")}
    assert len(service.provider.requests) == 60 - len(refused) >= 20
