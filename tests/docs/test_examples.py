"""Runs the docs as a reader would. docs/contributing.md describes the blocks."""

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
import trustme

from support.https import Answer, https_service
from support.outside import shared_file
from support.pages import BLOCK, expect, page, run_console
from support.sshd import ssh_server

PAGES = ["adding-a-server.md", "cli.md", "library.md", "moving-from-aptl.md", "servers.md"]
PAGES += ["record.md", "shared-lab.md", "control.md", "exercise.md"]
PAGES += ["knowledge.md", "snapshot.md", "registry.md", "sbom.md"]
ANSWERS = {
    "/alerts": {"alerts": [{"level": 12, "rule": "Login after failures"}]},
    "/events/view/12": {"Event": {"id": "12"}},
    "/tags": {"Tag": []},
}


def siem(request):
    if not request.headers.get("authorization", "").endswith("your-token"):
        return Answer(status=401)
    return ANSWERS.get(request.path, Answer(status=404))


@pytest.fixture
async def lab(monkeypatch, tmp_path):
    """What each of the docs' example values really is."""
    with ssh_server() as box:
        async with https_service(siem) as service:
            (tmp_path / ".ssh").mkdir()
            shutil.copy(box.key, tmp_path / ".ssh/lab_key")
            shutil.copy(service.ca_file, "ca.pem")
            trustme.CA().cert_pem.write_to_path("other-ca.pem")
            monkeypatch.setenv("HOME", str(tmp_path))
            monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
            yield {
                "192.0.2.10": "127.0.0.1",
                "192.0.2.11": "127.0.0.1",
                "2222": str(box.port),
                "https://siem.example": service.url,
                "/home/you/lab": str(Path.cwd()),
            }


@pytest.mark.parametrize("name", PAGES)
async def test_the_examples_do_what_the_page_shows(name, lab, monkeypatch):
    text = re.sub("|".join(map(re.escape, lab)), lambda found: lab[found[0]], page(name))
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
