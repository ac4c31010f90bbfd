"""The ways in which providers differ, played by a scripted one."""

import asyncio
import json
import re

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.features.chat.images import ImageFilter, without_images
from aptl_mcp_common.features.chat.provider import Provider
from aptl_mcp_common.features.chat.settings import ChatSettings
from aptl_mcp_common.features.chat.turns import Turn
from support.chat import (
    PROVIDER_KEY,
    call_delta,
    calls,
    chat_service,
    chunk,
    in_turn,
    provider_variables,
    results,
    says,
    stream,
)
from support.https import HANG_UP, Answer, https_service

A, B = '{"text": "a"}', '{"text": "b"}'
SIGNED = {"google": {"thought_signature": "abc"}}
TWO_CALLS = {
    "pieces that take turns": [
        call_delta("f", "", index=0, id="1"),
        call_delta("f", B[:5], index=1, id="2"),
        call_delta(None, A, index=0),
        call_delta(None, B[5:], index=1),
    ],
    "no index": [call_delta("f", A[:5], id="1"), call_delta(None, A[5:]), call_delta("f", B, id="2")],
    "no index and empty ids": [call_delta("f", A, id=""), call_delta("f", B, id="")],
    "always index 0, and objects": [
        call_delta("f", {"text": "a"}, index=0, id="1"),
        call_delta("f", {"text": "b"}, index=0, id="2"),
    ],
    "one id for both": [call_delta("f", A, index=0, id="1"), call_delta("f", B, index=1, id="1")],
    "a new id on each piece": [
        call_delta(name, piece, index=n, id=f"{n}{piece}")
        for n, text in enumerate([A, B])
        for name, piece in (("f", text[:5]), (None, text[5:]))
    ],
    "a stand-in first, and all again at the end": [
        call_delta(name, piece, index=n, id=str(n))
        for n, text in enumerate([A, B])
        for name, piece in (("f", "{}"), (None, text[:5]), (None, text[5:]), ("f", text))
    ],
    "the name after the arguments": [
        call_delta(None, A, index=0, id="1"),
        call_delta("f", index=0),
        call_delta("f", B, index=1, id="2"),
    ],
    "encoded twice": [call_delta("f", json.dumps(text), index=n) for n, text in enumerate([A, B])],
    "the whole message after its deltas": [
        call_delta("f", A, index=0, id="1"),
        call_delta("f", B, index=1, id="2"),
        calls("f", arguments=A),
    ],
    "the id and name in every delta": [
        call_delta("f", piece, index=n, id=str(n))
        for n, text in enumerate([A, B])
        for piece in (text[:5], text[5:], "")
    ],
}


@pytest.mark.parametrize("chunks", TWO_CALLS.values(), ids=TWO_CALLS)
def test_streamed_calls_are_put_together(chunks):
    turn = Turn()
    for one in chunks:
        turn.add(one)
    turn.give_unique_ids(ids := set())

    assert [(call.name, call.arguments()) for call in turn.calls] == [
        ("f", {"text": "a"}),
        ("f", {"text": "b"}),
    ]
    assert len(ids - {""}) == 2


def history_after(*chunks):
    turn = Turn()
    for one in chunks:
        turn.add(one)
    return turn.for_history()


@pytest.mark.parametrize(
    "chunks",
    [
        [call_delta("lab_", index=0, id="1"), call_delta("echo", index=0), call_delta(None, A, index=0)],
        [chunk(function_call={"name": "lab_echo"}), chunk(function_call={"arguments": A})],
    ],
    ids=["a name in pieces", "function_call"],
)
def test_one_call_is_put_together(chunks):
    (call,) = history_after(*chunks)["tool_calls"]

    assert call["function"] == {"name": "lab_echo", "arguments": A}


def test_blocks_of_reasoning_are_joined():
    def text(index, **keys):
        return {"type": "reasoning.text", "format": "v1", "index": index, **keys}

    sealed = {"type": "reasoning.encrypted", "data": "xyz", "index": 0}
    summary = {"type": "reasoning.summary", "summary": "ha"}
    pieces = [text(0, text="So ", signature=""), text(0, text="So "), text(0, signature="s1")]
    pieces += [text(0, text="Next"), text(1, text="Last"), summary, summary, sealed, sealed]
    thoughts = [{"thinking": "a"}, {"thinking": "b"}, {"thinking": "", "signature": "s"}, {"thinking": "c"}]

    message = history_after(
        *(chunk(reasoning_details=[one], role="assistant", channel="analysis") for one in pieces),
        *(chunk(thinking_blocks=[{"type": "thinking", **one}]) for one in thoughts),
        *(chunk(name="model", plan=piece) for piece in ("Look ", "it up.")),
    )

    assert message == {
        "reasoning_details": [
            text(0, text="So So ", signature="s1"),
            text(0, text="Next"),
            text(1, text="Last"),
            {**summary, "summary": "haha"},
            sealed,
            sealed,
        ],
        "thinking_blocks": [
            {"type": "thinking", "thinking": "ab", "signature": "s"},
            {"type": "thinking", "thinking": "c"},
        ],
        "name": "model",
        "plan": "Look it up.",
        "role": "assistant",
        "content": None,
        "tool_calls": [],
    }


def test_thinking_inside_the_content_is_sent_back_joined():
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    message = history_after(
        chunk(content=[thought("Hm")]), chunk(content=[thought(".")]), chunk(content="So")
    )

    assert message["content"] == [thought("Hm."), {"type": "text", "text": "So"}]


@pytest.mark.parametrize("last", [{"x_groq": {"usage": {"n": 7}}}, {"choices": [{"usage": {"n": 7}}]}])
def test_usage_is_found_where_providers_put_it(last):
    (turn := Turn()).add(last)

    assert turn.usage == {"n": 7}


@pytest.mark.parametrize(("key", "in_own_header"), [(PROVIDER_KEY, PROVIDER_KEY), ("eyJ.a.token", None)])
@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
async def test_the_base_urls_query_is_kept_on_each_request(key, in_own_header, ending):
    async with https_service(says("Hello.")) as azure:
        url = f"{azure.url}/openai/deployments/lab{ending}?api-version=2024-10-21"
        settings = ChatSettings.read(provider_variables(azure) | {"LLM_BASE_URL": url, "LLM_API_KEY": key})
        provider = Provider(settings)
        await provider.complete({"messages": []}, lambda text: asyncio.sleep(0))
        await provider.aclose()

    assert azure.last.target == "/openai/deployments/lab/chat/completions?api-version=2024-10-21"
    assert azure.last.headers.get("api-key") == in_own_header


@pytest.mark.parametrize("signature", [call_delta(extra_content=SIGNED), chunk(extra_content=SIGNED)])
async def test_a_providers_own_keys_are_sent_back(signature):
    thinking = [chunk(reasoning_content="Let me "), chunk(reasoning_content="think.", reasoning="Hm.")]
    first = stream(*thinking, call_delta("lab_echo", "", id=""), signature, chunk("stop"))
    async with chat_service(in_turn(first, says("Done."))) as service:
        assert (await service.streamed()).startswith("Done.")

    assistant, result = service.provider.last.json["messages"][-2:]
    (call,) = assistant["tool_calls"]
    assert (assistant["reasoning_content"], assistant["reasoning"]) == ("Let me think.", "Hm.")
    assert (call["extra_content"], call["function"]["arguments"], call["id"]) == (
        SIGNED,
        "{}",
        result["tool_call_id"],
    )
    assert service.tools.ran == [{}]


@pytest.mark.parametrize("arguments", ['{"text": ', "[1]", '{"text": NaN}', "[" * 5000])
async def test_broken_arguments_get_an_error_and_stay_out_of_the_history(arguments):
    async with chat_service(in_turn(calls("lab_echo", arguments=arguments), says("Sorry."))) as service:
        await service.ask()

    assert "not a valid JSON object" in results(service.provider.last)[0]["error"]
    assert service.provider.last.json["messages"][-2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert service.tools.ran == []


@pytest.mark.parametrize("arguments", ["", " ", "null"])
async def test_no_arguments_are_an_empty_object(arguments):
    async with chat_service(in_turn(calls("lab_echo", arguments=arguments), says("Done."))) as service:
        await service.ask()

    assert service.tools.ran == [{}]
    assert service.provider.last.json["messages"][-2]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_arguments_past_the_limit_are_not_parsed():
    pieces = ['{"text": "', *["x" * 2**19] * 2, '"}']
    script = stream(*(call_delta("lab_echo", piece, id="1") for piece in pieces), chunk("tool_calls"))
    async with chat_service(in_turn(script, says("Done."))) as service:
        with pytest.raises(openai.APIStatusError, match="more than 1,048,576 characters of arguments"):
            await service.ask()

    assert service.tools.ran == []


async def test_a_refusal_is_the_answer():
    script = stream(chunk(refusal="I cannot "), chunk(refusal="help."), chunk("stop"))
    async with chat_service(script) as service:
        assert await service.streamed() == "I cannot help."


async def test_the_provider_is_told_who_asks_and_not_to_compress():
    async with chat_service(says("Hello.")) as service:
        await service.ask()

    headers = service.provider.last.headers
    assert (headers["accept-encoding"], headers["user-agent"].partition("/")[0]) == ("identity", "aptl-mcp")


@pytest.mark.parametrize("reason", ["length", "MAX_TOKENS", "model_length", "sensitive"])
async def test_no_call_is_run_after_the_model_was_cut_off(reason):
    async with chat_service(stream(call_delta("lab_echo", "{}", id="1"), chunk(reason))) as service:
        assert "cut off" in await service.streamed()

    assert service.tools.ran == []


async def test_calls_past_the_limit_of_a_round_are_answered_but_not_run():
    async with chat_service(in_turn(calls(*["lab_echo"] * 17), says("Done."))) as service:
        await service.ask()

    assert [reply["success"] for reply in results(service.provider.last)] == [True] * 16 + [False]


async def test_a_busy_provider_is_asked_again_and_no_tool_runs_twice():
    gemini = Answer([{"error": {"message": "Slow down", "details": [{"retryDelay": "0.01s"}]}}], 429)
    busy = Answer(status=503, headers={"retry-after": "0.01"})
    async with chat_service(in_turn(calls("lab_echo"), gemini, busy, says("Done."))) as service:
        assert (await service.ask()).startswith("Done.")

    assert (len(service.provider.requests), service.tools.ran) == (4, [{}])


async def test_a_connection_that_the_provider_closed_is_replaced():
    async with chat_service(in_turn(calls("lab_echo"), HANG_UP, says("Done."))) as service:
        assert (await service.ask()).startswith("Done.")


@pytest.mark.parametrize(
    ("failure", "status", "cause"),
    [
        (Answer({"error": {"message": f"Wrong key {PROVIDER_KEY[:12]}***"}}, 401), 502, "LLM_API_KEY"),
        (Answer({"error": {"message": "No money", "code": "insufficient_quota"}}, 429), 429, "No money"),
        (Answer([{"error": {"message": "Later", "details": [{"retryDelay": "390s"}]}}], 429), 429, "Later"),
        (Answer({"error": {"message": f"Too long for {PROVIDER_KEY}"}}, 400), 400, "Too long"),
        (Answer(status=302, headers={"location": "https://elsewhere.invalid"}), 502, "302"),
        ({"error": f"No model, says {PROVIDER_KEY}"}, 502, "No model"),
        ("<html>", 502, "not a chat completion"),
        ({"choices": []}, 502, "no answer"),
        ({"choices": [{"message": {"tool_calls": [1]}}]}, 502, "not a chat completion"),
    ],
)
async def test_a_failure_is_an_error_without_the_key_and_the_client_does_not_repeat_it(
    failure, status, cause
):
    async with chat_service(in_turn(calls("lab_echo"), failure)) as service:
        with pytest.raises(openai.APIStatusError) as raised:
            await service.ask()

    assert (raised.value.status_code, service.tools.ran, len(service.provider.requests)) == (status, [{}], 2)
    assert cause in raised.value.body["message"]
    assert PROVIDER_KEY[:12] not in raised.value.response.text


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ([{"error": {"message": "Overloaded"}}], "Overloaded"),
        ([{"object": "error", "message": "Overloaded"}], "Overloaded"),
        ([{"choices": [{"finish_reason": "error", "error": {"message": "Overloaded"}}]}], "Overloaded"),
        ([b'event: error\ndata: {"message": "Overloaded"}\n\n', b"data: [DONE]\n\n"], "Overloaded"),
        ([b'error: {"message": "Overloaded"}\n\n', b"data: [DONE]\n\n"], "Overloaded"),
        ([chunk("insufficient_system_resource")], "failed before"),
        ([], "ended before"),
    ],
)
async def test_a_stream_that_fails_keeps_its_text_and_runs_no_call(ending, cause):
    script = stream(chunk(content="So far"), call_delta("lab_echo", "{}", id="1"), *ending, done=False)
    async with chat_service(script) as service:
        response = await service.http.post(
            "chat/completions", json={"messages": [{"role": "user", "content": "Hi"}], "stream": True}
        )

    *_, text, error, done = [event.removeprefix("data: ") for event in response.text.strip().split("\n\n")]
    assert json.loads(text)["choices"][0]["delta"] == {"content": "So far"}
    assert cause in json.loads(error)["error"]["message"]
    assert (done, service.tools.ran, len(service.provider.requests)) == ("[DONE]", [], 1)


async def test_events_may_be_cut_anywhere_and_the_stream_may_stay_open():
    event = (
        f": ping\r\n\r\ndata:{json.dumps(chunk(content='é'), ensure_ascii=False)}\r\n\r\ndata: [DONE]\r\n\r\n"
    )
    pieces = [bytes([byte]) for byte in event.encode()]
    async with chat_service(stream(*pieces, asyncio.Event().wait)) as service:
        assert await service.streamed() == "é"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_an_event_may_take_several_lines(end):
    lines = [f"data: {line}" for line in json.dumps(chunk("stop", content="Yes"), indent=1).splitlines()]
    event = "\ufeff" + end.join([*lines, "", ""])
    async with chat_service(stream(*(bytes([byte]) for byte in event.encode()), done=False)) as service:
        assert await service.streamed() == "Yes"


async def test_a_provider_that_never_answers_times_out():
    async with chat_service(
        lambda request: asyncio.Event().wait(), variables={"REQUEST_TIMEOUT_MS": "200"}
    ) as service:
        with pytest.raises(openai.APIStatusError, match="REQUEST_TIMEOUT_MS") as raised:
            await service.streamed()

    assert raised.value.status_code == 504


@pytest.mark.parametrize(
    "tag",
    [
        '<div style="background: url(//example.org/a)">',
        "<td background=//example.org/a>",
        '<x-y title=">" STYLE ="a">',
        '<p/onclick="a">',
        '<meta http-equiv="refresh">',
        "<img>",
        "<div\n> style='a'>",
        f'<b title="{"x" * 300}" style="a">',
        "<div ",
    ],
)
def test_a_tag_that_could_load_something_becomes_text(tag):
    assert without_images(tag) == f"< {tag[1:]}"


def test_inert_markup_is_unchanged():
    text = '<rule id="7" level="5"><source_ip>a</source_ip></rule> List<String> <https://example.org/a> 1 < 2'

    assert without_images(text) == text


@given(
    st.lists(st.sampled_from([*"![<>\nb ", "i", "mg", "IMG", ' id="1"', ' style="', '"', "x" * 99, "!!["]))
)
def test_the_filter_gives_the_same_text_however_it_is_cut(pieces):
    images = ImageFilter()

    shown = "".join(map(images.feed, pieces)) + images.flush()

    assert shown == without_images("".join(pieces))
    assert not re.search(r"!\[|<img[\s>]|<[a-z][^<>]* style=", shown, re.IGNORECASE)
