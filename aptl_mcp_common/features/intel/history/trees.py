"""Lists a commit's files, or those that it changed, one level of folders at a time.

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

from .commits import Commit
from .git import Clone

MAX_PATH_BYTES = 2**28
"""The limit on the paths that one question expands to. That is about two million of them."""
_BYTES_PER_PATH = 100
_FOLDER_MODE, _SUBMODULE_MODE = "040000", "160000"
# git prints the two trees that it compares, and then each entry that differs.
_LINE = re.compile(r"(\w+ \w+)\n|:(\d+) (\d+) (\w+) (\w+) \w\0([^\0]*)\0")


class _Difference(NamedTuple):
    files: list[tuple[str, str]]
    """The name of each file, with the SHA of its new content. A submodule has none."""
    folders: list[tuple[str, str]]
    """The name of each folder, with its two trees."""


def files_at(clone: Clone, commit: str) -> dict[str, str]:
    """Return the SHA of each file's content at a commit, by path."""
    files = _compare(clone, {commit: None})[commit]
    return {path: blob for path, blob in files if blob}


def changed_paths(clone: Clone, commits: Iterable[Commit]) -> dict[str, list[str]]:
    """Return, by SHA, the files that each commit changed against its first parent."""
    changes = _compare(clone, {commit.sha: next(iter(commit.parents), None) for commit in commits})
    return {sha: [path for path, _ in files] for sha, files in changes.items()}


def _compare(clone: Clone, parents: Mapping[str, str | None]) -> dict[str, list[tuple[str, str]]]:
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
