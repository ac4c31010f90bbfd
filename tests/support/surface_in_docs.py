"""Cuts a release's surface down to what its user docs show. The rest is free to change.

A fact stays if the docs write each of its names as code. A page often gives a key or a flag without
naming its tool or command, so any page counts, and a common word such as `id` stays wherever it occurs.
Only a Python name must be on a page that also names its class or function.
"""

import re

REQUIRED = "is required"
_FOR_CONTRIBUTORS = ("architecture.md", "contributing.md")
_FIRST_NAME = {"python": 1, "config": 1, "command": 2, "printed": 2, "reply": 3, "tool": 3}
"""Where the names begin in each kind of path. Every tool is in the reference, under one of its prefixes."""
_CODE = re.compile(r"```.*?```|`[^`\n]+`|^#+ [\w-]+$|\b\w+_\w+\b", re.DOTALL | re.MULTILINE)
_WORD = re.compile(r"[\w$./-]+")


def documented(paths, release):
    """Return the paths that the docs in the folder `release` show."""
    files = [release / "README.md", *(release / "docs").glob("*.md")]
    pages = [file.read_text(encoding="utf-8") for file in files if file.name not in _FOR_CONTRIBUTORS]
    text, words = "\n".join(pages), [_code_words(page) for page in pages]
    everywhere = set().union(*words)

    def is_shown(path):
        known = everywhere
        if path[0] == "route":
            return _shows_route(text, path[2])  # the keys of its replies are OpenAI's
        if path[0] == "python" and path[1].isidentifier():
            known = set().union(*(page for page in words if path[1] in page))
            if path[-1].startswith("at position") and (*path[:-1], REQUIRED) not in paths:
                return bool(re.search(rf"`{path[-3]}\([^`]*\b{path[-2]}\b", text))
        if path[0] in ("reply", "printed") and "_" in path[-1] and path[-1] in known:
            return True  # the docs may give such a key, and only describe the list that holds it
        # Nobody can use a thing without what it requires, so that stays with it.
        return all(
            _is_known(path[end - 1], known) or (*path[:end], REQUIRED) in paths
            for end in range(_FIRST_NAME[path[0]] + 1, len(path) + 1)
        )

    return {path for path in paths if is_shown(path)}


def _code_words(page):
    words = {word for code in _CODE.findall(page) for word in _WORD.findall(code)}
    return words | {part for word in words for part in re.split(r"[./]", word)}


def _is_known(part, known):
    """Tell whether a part of a path is a name that the docs have, or is no name but says something of one."""
    return part in known or part in ("*", "repeats", "__aenter__") or " " in part


def _shows_route(text, path):
    """Tell whether the docs give this path, or have it in the table of the console's pages."""
    page = path.removeprefix("/console/").capitalize()
    return bool(re.search(rf"{re.escape(path)}\b|^\| {re.escape(page)} \|", text, re.MULTILINE))
