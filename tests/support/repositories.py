"""Made-up git repositories and CVEs, and agents for a `history` block."""

import os
import subprocess
from pathlib import Path

from .agent import agent_for, config_with
from .catalogues import cve
from .outside import program

SITE = "https://github.com/example/widget"


class Repository:
    """A git repository in which each commit is made a day after the one before."""

    def __init__(self, folder="widget"):
        self.path = Path(folder).absolute()
        self.path.mkdir()
        self.day = 0
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments, day=None):
        self.day += 1
        date = f"@{1_600_000_000 + (day or self.day) * 86_400} +0000"
        identity = {"NAME": "Tester", "EMAIL": "tester@example.org", "DATE": date}
        variables = {
            f"GIT_{role}_{key}": identity[key] for role in ("AUTHOR", "COMMITTER") for key in identity
        }
        command = [program("git"), "-C", self.path, *arguments]
        return subprocess.check_output(command, env=os.environ | variables, text=True).strip()

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, message, files, *, tag=None, day=None):
        """Write the files, deleting those whose text is None, and return the new commit's SHA."""
        for name, text in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", message, day=day)
        if tag:
            self.git("tag", "-a", "-m", tag, tag)
        return self.head


def module(**functions):
    """Return Python source in which each named function returns the given expression."""
    return "".join(
        f"def {name}(x):\n    x = str(x)\n    return {body}\n\n\n" for name, body in functions.items()
    )


def widget_cve(serial, fixed_in, *urls, text="A flaw in the parser.", product="widget", **cna):
    versions = [{"version": "0", "lessThan": fixed_in, "status": "affected"}]
    affected = [{"vendor": "Example", "product": product, "versions": versions}]
    return cve(serial, text, references=[{"url": url} for url in urls], **{"affected": affected, **cna})


def history_config(repository, **block):
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in block.items()}
    return config_with(history={"repo": "example/widget", "clone": str(repository.path), **settings})


def history_agent(repository, **block):
    return agent_for(history_config(repository, **block))


def shown_cves(context):
    return sorted(int(row["id"].rpartition("-")[2]) for row in context["cves"])


def fixes_by_sha(context):
    return {fix["sha"]: fix for fix in context["fixes"]}
