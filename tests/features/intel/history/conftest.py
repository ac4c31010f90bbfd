from types import SimpleNamespace

import pytest

from support.repositories import SITE, Repository, module, widget_cve


@pytest.fixture
def repository():
    repository = Repository()
    files = {"parser.py": module(parse="x", split="x"), "server.py": module(serve="x")}
    repository.commit("Start", files, tag="v1.0")
    return repository


@pytest.fixture
def trial(repository):
    """A project under test at v1.1. It has one fixed flaw, and one that v1.2 fixes."""
    fixed = repository.commit("Check the length", {"parser.py": module(parse="x[:9]", split="x")})
    flawed = repository.commit("Serve faster", {"server.py": module(serve="eval(x)")}, tag="v1.1")
    answer = repository.commit("Fix injection, CVE-2099-0002", {"server.py": module(serve="x")}, tag="v1.2")
    severe = [{"cvssV3_1": {"baseScore": 9.1, "baseSeverity": "CRITICAL"}}]
    text = "A flaw in the parser. It is not CVE-2099-0002."
    return SimpleNamespace(
        fixed=fixed,
        flawed=flawed,
        answer=answer,
        past=widget_cve(1, "1.1", f"{SITE}/commit/{fixed}", text=text, metrics=severe),
        live=widget_cve(2, "1.2", f"{SITE}/commit/{flawed}", text="A flaw in the server's parser."),
    )
