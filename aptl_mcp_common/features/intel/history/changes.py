"""The files at a commit, and the source files and functions that a commit changed.

A tree may hold the same subtree many times, so a few objects can stand for billions of paths. git's own
recursion would walk them all. Here each subtree is read once, and the paths are counted before any is made.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from aptl_mcp_common.concurrency.workers import with_pauses
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.nesting import MAX_NESTING

from .git import Clone
from .graph import Commit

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

MAX_PATH_BYTES = 2**28
"""The limit on the paths that one question expands to. That is about two million of them."""
_BYTES_PER_PATH = 100
_FOLDER_MODE, _SUBMODULE_MODE = "040000", "160000"
# git prints the two trees that it compares, and then each entry that differs.
_LINE = re.compile(r"(\w+ \w+)\n|:(\d+) (\d+) (\w+) (\w+) \w\0([^\0]*)\0")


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
            parents = {commit.sha: next(iter(commit.parents), None) for commit in unread}
            for sha, files in _compare(self._clone, parents).items():
                self._files[sha] = [path for path, _ in files if not _NOT_SOURCE.search(path)]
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


class _Difference(NamedTuple):
    files: list[tuple[str, str]]
    """The name of each file, with the SHA of its new content. A submodule has none."""
    folders: list[tuple[str, str]]
    """The name of each folder, with its two trees."""


def files_at(clone: Clone, commit: str) -> dict[str, str]:
    """Return the SHA of each file's content at a commit, by path."""
    files = _compare(clone, {commit: None})[commit]
    return {path: blob for path, blob in files if blob}


def _compare(clone: Clone, parents: Mapping[str, str | None]) -> dict[str, list[tuple[str, str]]]:
    """Return, by SHA, the path and new content of each file in which a commit differs from its parent."""
    names = (
        f"{one or clone.empty_tree}^{{tree}}" for sha, parent in parents.items() for one in (parent, sha)
    )
    trees = clone.run("cat-file", "--batch-check=%(objectname)", lines=names).decode().splitlines()
    roots = [f"{old} {new}" for old, new in zip(trees[::2], trees[1::2], strict=True)]
    differences = _read_within_limits(clone, roots)

    def files_in(folder: str, pair: str) -> Iterator[tuple[str, str]]:
        yield from ((folder + name, blob) for name, blob in differences[pair].files)
        for name, inner in differences[pair].folders:
            yield from files_in(f"{folder}{name}/", inner)

    return {
        sha: sorted(with_pauses(files_in("", root)))
        for sha, root in with_pauses(zip(parents, roots, strict=True))
    }


def _read_within_limits(clone: Clone, roots: list[str]) -> dict[str, _Difference]:
    """Compare pairs of trees and all the pairs below them, each only once."""
    differences: dict[str, _Difference] = {}
    # For each pair on this level: at how many paths it stands, and their total length.
    uses, lengths, size = Counter(roots), Counter[str](), 0
    for _ in range(MAX_NESTING + 1):
        differences |= _differences(clone, [*uses.keys() - differences.keys()])
        uses_below, lengths_below = Counter[str](), Counter[str]()
        for pair, count in with_pauses(uses.items()):
            files, folders = differences[pair]
            size += sum(lengths[pair] + count * (len(name) + _BYTES_PER_PATH) for name, _ in files + folders)
            for name, inner in folders:
                uses_below[inner] += count
                lengths_below[inner] += lengths[pair] + count * (len(name) + 1)
        if size > MAX_PATH_BYTES:
            raise ToolError(
                f"history.clone expands to more than the limit of {MAX_PATH_BYTES:,} bytes of paths."
            )
        if not uses_below:
            return differences
        uses, lengths = uses_below, lengths_below
    raise ToolError(f"history.clone has folders that are nested more than {MAX_NESTING} levels deep.")


def _differences(clone: Clone, pairs: Sequence[str]) -> dict[str, _Difference]:
    """Compare pairs of trees, each given as two SHAs with a space between, without entering their folders."""
    output = clone.run("diff-tree", "--stdin", "--raw", "-z", "--no-renames", lines=pairs)
    differences: dict[str, _Difference] = {}
    current = _Difference([], [])
    for line in with_pauses(_LINE.finditer(output.decode(errors="replace"))):
        pair, old_mode, new_mode, old, new, name = line.groups()
        if pair:
            current = differences[pair] = _Difference([], [])
        elif _FOLDER_MODE in (old_mode, new_mode):
            sides = ((old_mode, old), (new_mode, new))
            trees = (sha if mode == _FOLDER_MODE else clone.empty_tree for mode, sha in sides)
            current.folders.append((name, " ".join(trees)))
        else:
            current.files.append((name, "" if new_mode == _SUBMODULE_MODE else new))
    if len(differences) < len(pairs):  # git passes over a tree that it lacks
        raise ToolError("history.clone is damaged: a folder's content is missing. Clone it again.")
    return differences
