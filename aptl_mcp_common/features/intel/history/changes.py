"""The source files and functions that a commit changed."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from .commits import Commit
from .git import Clone
from .trees import changed_paths

MAX_FILES = 100
"""A commit that changes more files than this is a release or a reformatting, and its diff is not read."""

_NOT_SOURCE = re.compile(
    r"""(?:^|/)(?:docs?|documentation|tests?|testing|testdata|__tests__|changelog(?:\.d)?|\.[^/]+)/
      | (?:^|/)(?:test_[^/]*|tests?\.\w+|conftest\.py|\.[^/]*)$
      | [_.-](?:test|spec)s?\.\w+$
      | (?:^|/)(?:change(?:s|log)|news|history|readme|authors|contributors|thanks|licen[cs]e|copying)$
      | (?<!cmakelists)\.(?:md|rst|txt|adoc|lock)$""",
    re.IGNORECASE | re.VERBOSE,
)
_DEFINED_NAME = re.compile(
    r"\b(?:def|class|fn|func|function|sub|fun)\s+(?:\([^)]*\)\s*)?(\w+)|\b([A-Za-z_]\w*)\s*\("
)
_WORD = re.compile(r"\w+")
_COMMIT_LINE = re.compile(rb"^([0-9a-f]{40,64})\n", re.MULTILINE)
_FILE_HEADER = re.compile(rb"^diff --git .*\n", re.MULTILINE)
_PATH = re.compile(rb"^\+\+\+ b/(.*?)\t?$", re.MULTILINE)
_HUNK_HEADER = re.compile(rb"^@@ .*? @@(.*)\n", re.MULTILINE)


class Hunk(NamedTuple):
    """One changed place in a source file."""

    path: str
    heading: str
    """The line that git takes to start the enclosing function."""
    lines: bytes

    def side(self, sign: bytes) -> bytes:
        """Return the text before the change if `sign` is `-`, and after it if `sign` is `+`."""
        text = b"\n".join(line[1:] for line in self.lines.split(b"\n") if line[:1] in (b" ", sign))
        # The last line of a file may have no newline.
        return text if not text or b"\n\\ No newline" in self.lines else text + b"\n"


class Changes:
    """Reads what commits changed against their first parents, and keeps it for later calls."""

    def __init__(self, clone: Clone) -> None:
        self._clone = clone
        self._files: dict[str, list[str]] = {}
        self._functions: dict[str, dict[str, list[str]]] = {}
        self._hunks: dict[str, list[Hunk]] = {}
        self._words: dict[str, set[str]] = {}

    def files(self, commits: Iterable[Commit]) -> Mapping[str, list[str]]:
        """Return, by SHA, the source files that each commit changed. Documents and tests are left out."""
        if unread := [commit for commit in commits if commit.sha not in self._files]:
            for sha, paths in changed_paths(self._clone, unread).items():
                self._files[sha] = [path for path in paths if not _NOT_SOURCE.search(path)]
        return self._files

    def functions(self, commits: Iterable[Commit]) -> Mapping[str, dict[str, list[str]]]:
        """Return, by SHA, the names of the functions that each commit changed in each source file."""
        unread = [commit for commit in commits if commit.sha not in self._functions]
        for sha, hunks in self._read_hunks(unread, context=0).items():
            names: dict[str, dict[str, None]] = {}
            for hunk in hunks:
                if found := _DEFINED_NAME.search(hunk.heading):
                    names.setdefault(hunk.path, {})[found[1] or found[2]] = None
            self._functions[sha] = {path: list(found) for path, found in names.items()}
        return self._functions

    def absent(self, commits: Iterable[Commit], files: Mapping[str, str]) -> set[str]:
        """Return the commits whose every change is missing from `files`, which map paths to blobs.

        Such a commit's patch would apply to those files, so it was undone there or never reached them.
        """
        shas = {commit.sha: commit for commit in commits}
        self._hunks |= self._read_hunks([shas[sha] for sha in shas.keys() - self._hunks], context=3)
        # A new file says nothing: it may have been left behind when the fix was undone, or moved since.
        edits = {sha: [hunk for hunk in self._hunks[sha] if hunk.side(b"-")] for sha in shas}
        patches = {sha: hunks for sha, hunks in edits.items() if hunks}
        paths = {hunk.path for hunks in patches.values() for hunk in hunks} & files.keys()
        contents = self._clone.contents(files[path] for path in paths)

        def is_missing(hunk: Hunk) -> bool:
            text = contents.get(files.get(hunk.path, ""), b"")
            before, after = hunk.side(b"-"), hunk.side(b"+")
            # Lines added at the end of a file leave the text before them as it was.
            return before in text and (after in before or after not in text)

        return {sha for sha, hunks in patches.items() if all(map(is_missing, hunks))}

    def words_in(self, blobs: Iterable[str]) -> Mapping[str, set[str]]:
        """Return the identifiers in each blob, by SHA, to tell whether a function still exists."""
        if unread := (wanted := set(blobs)) - self._words.keys():
            self._words = {sha: words for sha, words in self._words.items() if sha in wanted}
            for sha, text in self._clone.contents(unread).items():
                self._words[sha] = set(_WORD.findall(text.decode(errors="replace")))
        return self._words

    def _read_hunks(self, commits: list[Commit], context: int) -> dict[str, list[Hunk]]:
        hunks: dict[str, list[Hunk]] = {commit.sha: [] for commit in commits}
        files = self.files(commits)
        if small := [commit for commit in commits if 0 < len(files[commit.sha]) <= MAX_FILES]:
            _, *parts = _COMMIT_LINE.split(self._patches(small, context))
            for sha, patch in zip(parts[::2], parts[1::2], strict=True):
                hunks[sha.decode()] = [*_hunks_of(patch)]
        return hunks

    def _patches(self, commits: list[Commit], context: int) -> bytes:
        pairs = (" ".join([commit.sha, *commit.parents[:1]]) for commit in commits)
        options = "-r", "--root", "--no-renames", "--patch", f"--unified={context}"
        return self._clone.run("diff-tree", "--stdin", *options, lines=pairs)


def _hunks_of(patch: bytes) -> Iterator[Hunk]:
    for file in _FILE_HEADER.split(patch)[1:]:
        header, *parts = _HUNK_HEADER.split(file)
        if (found := _PATH.search(header)) and not _NOT_SOURCE.search(
            path := found[1].decode(errors="replace")
        ):
            for heading, lines in zip(parts[::2], parts[1::2], strict=True):
                yield Hunk(path, heading.decode(errors="replace"), lines)
