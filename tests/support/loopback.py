"""Servers on loopback, for tests that treat aptl-mcp as a program. Nothing here imports the package."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMAND = [sys.executable, "-m", "aptl_mcp_common"]
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": "All quiet."}, "finish_reason": "stop"}]
}
"""What a model's provider answers."""


@contextmanager
def json_service(answers):
    """Yield the URL of a service that answers each path with the value of the first pattern that it has."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            found = [value for pattern, value in answers.items() if re.search(pattern, self.path)]
            body = json.dumps(found[0] if found else {"error": "There is no such thing."}).encode()
            self.send_response(200 if found else 404)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer  # noqa: N815

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def listening(*arguments, program=COMMAND, **options):
    """Run an `aptl-mcp` command that serves HTTP, and yield the first URL that it prints."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*program, *arguments], text=True, **streams, **options) as process:
        try:
            printed = ""
            while not (url := re.search(r"http://127\.0\.0\.1:\d+/\S+", printed)):
                line = process.stdout.readline()
                assert line, printed
                printed += line
            yield url[0]
        finally:
            process.terminate()
            process.communicate()
