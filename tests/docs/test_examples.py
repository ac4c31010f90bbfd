"""Runs the docs as a reader would. docs/contributing.md describes the blocks."""

import os
import re
import shutil
import sys
import sysconfig
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import pytest
import trustme

from support.https import Answer, https_service
from support.outside import shared_file
from support.pages import BLOCK, expect, page, run_console
from support.sshd import ssh_server

PAGES = ["../README.md", "first-lab.md", "servers.md", "shared-lab.md", "lilrae.md", "exercise.md"]
PAGES += ["record.md", "library.md", "cli.md", "shells.md", "queries.md", "knowledge.md"]
ANSWERS = {
    "/tickets": {"matches": 2},
    "/events/view/12": {"Event": {"id": "12"}},
    "/tags": {"Tag": []},
}


def siem(request):
    if not request.headers.get("authorization", "").endswith("your-token"):
        return Answer(status=401)
    return ANSWERS.get(request.path, Answer(status=404))


@pytest.fixture
def folder_port():
    """The port of what `python -m http.server` would serve in the working folder."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
async def lab(monkeypatch, tmp_path, folder_port):
    """What each of the docs' example values really is."""
    with ssh_server() as box:
        async with https_service(siem) as service:
            (tmp_path / ".ssh").mkdir()
            shutil.copy(box.key, tmp_path / ".ssh/lab_key")
            shutil.copy(service.ca_file, "ca.pem")
            trustme.CA().cert_pem.write_to_path("other-ca.pem")
            monkeypatch.setenv("HOME", str(tmp_path))
            monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
            monkeypatch.setenv("TICKETS_URL", service.url)
            monkeypatch.setenv("TICKETS_TOKEN", "your-token")
            monkeypatch.setenv("TICKETS_CA_CERT", "ca.pem")
            yield {
                "192.0.2.10": "127.0.0.1",
                "2222": str(box.port),
                "8099": str(folder_port),
                "https://siem.example": service.url,
                "/home/you/lab": str(Path.cwd()),
            }


@pytest.mark.parametrize("name", PAGES)
async def test_the_examples_do_what_the_page_shows(name, lab, monkeypatch):
    text = page(name)
    if "[`red` set up](servers.md)" in text:
        text = BLOCK.search(page("servers.md"))[0] + "\n" + text
    text = re.sub("|".join(map(re.escape, lab)), lambda found: lab[found[0]], text)
    if "misp.yaml" in text:
        shutil.copy(shared_file("data/soc/misp/openapi.yaml"), "misp.yaml")
    if "cves.jsonl.gz" in text:
        shutil.copy(shared_file("data/vulns/cve5-sample.jsonl.gz"), "cves.jsonl.gz")
        shutil.copy(shared_file("data/vulns/kev.json.gz"), "kev.json.gz")
    ran = 0

    for language, title, content, shown in BLOCK.findall(text):
        if title:
            Path(title).write_text(content)
        elif language == "python":
            await expect([sys.executable, "-W", "error", "-c", content], shown)
            ran += 1
        elif language == "console":
            await run_console(content, monkeypatch)
            ran += 1

    assert ran
