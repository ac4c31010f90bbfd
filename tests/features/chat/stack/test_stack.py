"""Real Open WebUI, our chat service, and a real model on llama.cpp.

This proves the wire formats and the loop. A model this small says nothing about the quality of answers.
"""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from support.catalogues import cve, store_with
from support.chat_stack import LLAMA_SERVER, MODEL_FILE, OPEN_WEBUI
from support.shared_lab import TOKEN, recorded

pytestmark = pytest.mark.timeout(1200)
QUESTION = "Look up CVE-2099-0007."


@contextmanager
def server(name, command, **variables):
    """Start a server with PORT in its command replaced by a free port, and yield a client once it is up."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [str(word).replace("PORT", str(port)) for word in command]
    with (
        Path(f"{name}.log").open("w") as log,
        subprocess.Popen(words, env=os.environ | variables, stdout=log, stderr=log) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}/", trust_env=False, timeout=600) as client,
    ):
        try:
            while not is_up(client):
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.5)
            yield client
        finally:
            process.terminate()


def is_up(client):
    with suppress(httpx2.ConnectError):
        return client.get("health").is_success
    return False


@pytest.fixture
def open_webui():
    llama = [LLAMA_SERVER, "-m", MODEL_FILE, "--host", "127.0.0.1", "--port", "PORT", "--no-webui", "--jinja"]
    llama += ["--chat-template-file", Path(__file__).with_name("template.jinja")]
    llama += ["--threads", 1, "--parallel", 1, "--ctx-size", 2048, "--temp", 0, "--predict", 48]
    chat = [sys.executable, "-m", "aptl_mcp_common", "chat", "knowledge", "--tool", "get_cve"]
    with ExitStack() as stack:
        model = stack.enter_context(server("llama", llama, OMP_NUM_THREADS="1", MKL_NUM_THREADS="1"))
        service = server(
            "chat",
            [*chat, "--http", "127.0.0.1:PORT"],
            AGENT_API_KEY=TOKEN,
            LLM_BASE_URL=f"{model.base_url}v1",
            LLM_MODEL="small",
            MAX_TOOL_ROUNDS="1",
            REQUEST_TIMEOUT_MS="600000",
            KNOWLEDGE_STORE=str(store_with(cve(7, "A buffer overflow in the Widget parser."))),
        )
        page = server(
            "open-webui",
            [OPEN_WEBUI, "serve", "--host", "127.0.0.1", "--port", "PORT"],
            OPENAI_API_BASE_URL=f"{stack.enter_context(service).base_url}v1",
            OPENAI_API_KEY=TOKEN,
            OPENAI_API_CONFIGS='{"0":{"headers":{"X-Task":"{{TASK}}"}}}',
            DATA_DIR=str(Path.cwd()),
            WEBUI_SECRET_KEY=TOKEN,
            USE_SLIM_DOCKER="true",
            OFFLINE_MODE="true",
            ENABLE_OLLAMA_API="false",
        )
        yield stack.enter_context(page)


def test_a_question_in_open_webui_is_answered_with_one_tool_call(open_webui):
    account = {"name": "tester", "email": "tester@example.org", "password": TOKEN}
    token = open_webui.post("api/v1/auths/signup", json=account).json()["token"]
    open_webui.headers["authorization"] = f"Bearer {token}"
    assert "vulnerability-agent" in [model["id"] for model in open_webui.get("api/models").json()["data"]]
    answer_id, message = str(uuid.uuid4()), {"role": "user", "content": QUESTION}
    request = {
        "model": "vulnerability-agent",
        "stream": True,
        "messages": [message],
        "id": answer_id,
        "session_id": "a-session",
        "parent_id": None,
        "user_message": {**message, "id": str(uuid.uuid4()), "parentId": None, "childrenIds": [answer_id]},
        "background_tasks": {"title_generation": True},
    }

    chat_id = open_webui.post("api/chat/completions", json=request).json()["chat_id"]
    answer = {}
    while not (answer.get("done") or answer.get("error")):
        time.sleep(1)
        answer = open_webui.get(f"api/v1/chats/{chat_id}").json()["chat"]["history"]["messages"][answer_id]

    print(json.dumps(answer, indent=2))
    assert "Tools used: knowledge_get_cve." in json.dumps(answer)
    assert "Calling knowledge_get_cve" in [status["description"] for status in answer["statusHistory"]]
    # One call only: the request for a title ran none.
    assert [(call["arguments"], call["outcome"]) for call in recorded()] == [
        ({"cve_id": "CVE-2099-0007"}, "ok")
    ]
