import gc
import html
import json
import logging
import sys
from dataclasses import replace
from urllib.parse import quote, quote_plus

import pytest

from aptl_mcp_common import HTTPClient, SSHConnectionManager, Tool, ToolError, load_config
from aptl_mcp_common.config.api import Api
from aptl_mcp_common.http.auth import secrets_among
from aptl_mcp_common.http.connections import Request
from aptl_mcp_common.http.login import TOKENS_REDACTED, SharedLogin
from aptl_mcp_common.http.responses import Response
from aptl_mcp_common.logs import RedactingFormatter
from aptl_mcp_common.redaction.arguments import redact_argument
from aptl_mcp_common.redaction.secrets import Secrets, redact
from aptl_mcp_common.shell.files.shell import _error_of
from support.agent import agent_for, config_with
from support.https import Answer, https_service
from support.shared_lab import recorded
from support.sshd import ssh_server

SECRET = 'pä ss/"w\\rd+'


def config_whose_password_is(password, **blocks):
    box = {"container_ip": "box.invalid", "ssh_user": "tester", "ssh_password": password}
    return config_with(containers={"box": box}, **blocks)


def answering(outcome):
    async def handler(arguments, context):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return Tool("try", "For a test.", handler)


@pytest.mark.parametrize(
    "spelling",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        json.dumps(SECRET)[1:-1].replace("/", r"\/"),
        repr(SECRET)[1:-1],
        quote(SECRET, safe=""),
        quote(SECRET),
        quote_plus(SECRET),
        html.escape(SECRET),
    ],
)
def test_each_spelling_is_redacted(spelling):
    assert Secrets(SECRET).found_in(f"<{spelling}>")
    assert Secrets(SECRET).redact(f"<{spelling}>") == "<[hidden]>"


def test_a_secret_inside_another_leaves_no_remainder():
    assert Secrets.union([Secrets("abc"), Secrets("abcdef")]).redact("abcdef abc") == "[hidden] [hidden]"


def test_redacting_twice_changes_nothing():
    secrets = Secrets("hid")

    assert secrets.redact(secrets.redact("a hid b")) == "a [hidden] b"


def test_a_blank_secret_is_ignored():
    assert Secrets("", " ").redact("a b") == "a b"


def test_a_secret_that_is_not_utf8_is_redacted():
    assert Secrets("caf\udce9").redact("caf\udce9 caf%E9") == "[hidden] [hidden]"


def test_keys_and_nested_texts_are_redacted():
    assert Secrets("key1").redact_within({"key1": [{"a": "key1"}, 1]}) == {"[hidden]": [{"a": "[hidden]"}, 1]}


def test_a_union_follows_its_members_and_they_stay_apart():
    first, second = Secrets("one"), Secrets()
    union = Secrets.union([Secrets.union([first]), second])
    assert union.redact("one two") == "[hidden] two"

    first.replace("two")

    assert union.redact("one two") == "one [hidden]"
    assert second.redact("one two") == "one two"


def test_secrets_are_active_only_inside_their_block():
    with Secrets("one").activate(), Secrets("two").activate():
        assert redact("one two") == "[hidden] [hidden]"
    assert redact("one two") == "one two"


@pytest.mark.parametrize(
    ("name", "is_credential"),
    [
        *((name, True) for name in ("X-Functions-Key", "Ocp-Apim-Subscription-Key", "key", "X-Auth", "pwd")),
        *((name, True) for name in ("newPassword", "password_confirmation", "access_token", "Cookie")),
        *((name, False) for name in ("token_type", "auth_method", "author", "keys", "sort_key", "passed")),
    ],
)
def test_the_record_and_the_http_client_agree_on_the_name_of_a_credential(name, is_credential):
    assert (redact_argument({name: "abc"}) == {name: "[hidden]"}) is is_credential
    assert (list(secrets_among({name: "abc"})) == ["abc"]) is is_credential


async def test_renewed_tokens_do_not_pile_up():
    tokens = [f"token-{number:03}" for number in range(50)]
    unused = iter(tokens)

    async def log_in(request):
        return Response(200, {}, json.dumps({"data": {"token": next(unused)}}))

    async def refuse(request):
        return Response(401, {}, "")

    auth = {"type": "wazuh-jwt", "username": "u", "password": "p", "auth_url": "/login"}
    api = Api.model_validate({"baseUrl": "http://127.0.0.1", "auth": auth})
    login = SharedLogin(api.auth, api, log_in, "")
    for _ in tokens[1:]:
        await login.send(Request("GET", api.base_url, {}), refuse)

    assert list(filter(login.secrets.found_in, tokens)) == tokens[-TOKENS_REDACTED:]


def test_a_log_redacts_the_secrets_of_a_config_for_as_long_as_that_exists():
    config = load_config(config_whose_password_is("log-canary"))
    try:
        raise ValueError("log-canary")
    except ValueError:
        entry = logging.makeLogRecord({"msg": "sent %s", "args": ("log-canary",), "exc_info": sys.exc_info()})

    text = RedactingFormatter().format(entry)
    assert text.startswith("sent [hidden]")
    assert text.endswith("ValueError: [hidden]")

    del config
    gc.collect()
    assert RedactingFormatter().format(entry).startswith("sent log-canary")


async def test_an_unexpected_error_is_answered_and_logged_without_secrets(caplog):
    async with agent_for(
        config_whose_password_is("hunter2"), tools=[answering(KeyError("hunter2"))]
    ) as agent:
        reply = await agent.fails("try")

    assert reply["error"] == "lab_try failed unexpectedly: KeyError: '[hidden]'"
    assert "Traceback" in caplog.text
    assert "hunter2" not in caplog.text


async def test_the_error_of_a_users_tool_is_redacted():
    tool = answering(ToolError("hunter2 was refused."))
    async with agent_for(config_whose_password_is("hunter2"), tools=[tool]) as agent:
        assert (await agent.fails("try"))["error"] == "[hidden] was refused."


async def test_what_a_tool_returns_is_not_redacted():
    async with agent_for(config_whose_password_is("kali"), tools=[answering({"output": "kali"})]) as agent:
        assert (await agent.ok("try"))["output"] == "kali"


async def test_a_services_error_is_redacted_with_the_secrets_of_the_whole_runtime():
    async with https_service(lambda request: Answer({"error": "saw hunter2"}, 500)) as service:
        config = config_whose_password_is("hunter2", api=service.api)
        async with agent_for(config) as agent:
            reply = await agent.fails("api_call", endpoint="/hunter2")

    assert "/[hidden] got 500 Internal Server Error: saw [hidden]." in reply["error"]
    assert "hunter2" not in json.dumps([reply, recorded()])


async def test_a_library_client_redacts_its_own_errors():
    async with https_service(lambda request: Answer({"error": "saw hunter2"}, 401)) as service:
        auth = {"type": "bearer", "token": "hunter2"}
        async with HTTPClient(service.url, auth=auth, ca_cert_path=service.ca_file) as client:
            with pytest.raises(ToolError, match=r"saw \[hidden\]") as failure:
                await client.request("GET", "/")

    assert failure.value.details["data"] == {"error": "saw [hidden]"}


async def test_the_hook_gets_no_value_that_was_sent_to_a_misspelt_tool():
    calls = []

    async def hook(call):
        calls.append(call)

    async with agent_for(config_whose_password_is("unused"), after_call=hook) as agent:
        await agent.fails("session_inptu", text="hunter2", secret=True)

    assert [call.arguments["text"] for call in calls] == ["[hidden]"]


async def test_our_own_words_and_names_are_not_redacted():
    async with agent_for(config_whose_password_is("lab")) as agent:
        assert (await agent.fails("run_comand"))["error"].endswith("Did you mean lab_run_command?")
    async with agent_for(config_whose_password_is("session")) as agent:
        reply = await agent.fails("close_session", session_id="s")

    assert reply["error"].startswith("There is no session s.")


@pytest.mark.parametrize("in_session", [False, True])
async def test_the_shell_library_redacts_what_a_failed_login_printed(in_session):
    startup_files = dict.fromkeys([".bashrc", ".bash_profile"], "echo said hunter2; exit 1")
    with ssh_server(home_files=startup_files) as box:
        target = replace(box.target(), password="hunter2")
        async with SSHConnectionManager() as manager:
            with pytest.raises(ToolError, match=r"said \[hidden\]"):
                await (manager.open_session(target) if in_session else manager.run(target, "true"))


@pytest.mark.parametrize("password", ["hunter2", "hunter: 2"])
def test_the_reason_that_a_file_command_printed_is_redacted(password):
    with Secrets(password).activate():
        assert str(_error_of(f"mv: /tmp/a: rejected {password}")) == "rejected [hidden]"
