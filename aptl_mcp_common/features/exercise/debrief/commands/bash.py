"""Parses a line of a POSIX shell with tree-sitter's grammar of bash. No input is an error."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node as Tree

from ...spellings import WILDCARD
from .syntax import (
    PLACEHOLDERS,
    For,
    Function,
    Group,
    Node,
    Pipeline,
    Redirect,
    Redirected,
    Script,
    Simple,
    Unparsed,
    placeholder,
    script_of,
)
from .windows import windows_shell_of

MAX_LINE_LENGTH = 16_000
"""How many characters of a line are parsed."""

_MAX_DEPTH = 40
_MAX_PIECES = 100
_CHUNK_BYTES = 128
_MAX_READS = 4000
_MAX_PIPES = 200
"""The grammar's time and memory grow with the square of a pipeline's length."""

_PLAIN_LINE = re.compile(r"[\w./-]++(?: [\w@%+=:,./? -]*+)?", re.ASCII)
_KEYWORDS = frozenset({"if", "for", "while", "until", "case", "select", "function"})
_PIPE = re.compile(r"\|")

# The grammar splits `$a/$b.txt` in the wrong place, takes `{a,b}` for a group, and ends at NUL. So it gets
# ordinary letters in place of those signs. Arithmetic is left as it is.
_MASKS = {"$": "\ue000", "{": "\ue001", WILDCARD: "\ue002"}
_UNMASKED = str.maketrans({mask: sign for sign, mask in _MASKS.items()})
_MISREAD = re.compile(rf"\(\([^\n{WILDCARD}]{{0,100}}?\)\)|\$(?=\w)|(?<!\$)\{{(?=[\w/.-]*+,)|{WILDCARD}")

_OPERATORS = frozenset({";", "&", "&&", "||", "|", "|&"})
_SEQUENCES = frozenset({"program", "list", "pipeline", "do_group", "compound_statement", "else_clause"})
_COMMANDS = frozenset(
    {"command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments"}
)
_REDIRECTS = frozenset({"file_redirect", "heredoc_redirect", "herestring_redirect"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution", "arithmetic_expansion"})
_BACKQUOTED = re.compile(r"\\.|`([^`]*+)`", re.DOTALL)
_MAY_SUBSTITUTE = re.compile(rb"[(`]")

Items = list[Node | str]


def pieces_of(line: str) -> list[str]:
    """Return the text between a line's `;`, `|`, `&`, `&&` and `||`, as it was typed."""
    source = line.encode(errors="replace")
    ends = [0]
    is_parsed = len(line) <= MAX_LINE_LENGTH and line.count("|") <= _MAX_PIPES and not windows_shell_of(line)
    pending = [root] if is_parsed and (root := _tree_of(source)) else []
    while pending and len(ends) < 2 * _MAX_PIECES - 1:
        tree = pending.pop()
        if tree.type in _OPERATORS:
            ends += tree.byte_range
        elif tree.type not in _SUBSTITUTIONS and tree.type != "test_command":
            pending += tree.children[::-1]
    ends.append(len(source))
    pieces = (source[start:end].decode().strip() for start, end in zip(ends[::2], ends[1::2], strict=True))
    return list(filter(None, pieces))


def parse_bash(line: str) -> Script:
    """Return the commands of a line. What cannot be parsed becomes `Unparsed`."""
    if _PLAIN_LINE.fullmatch(line) and (words := line.split())[0] not in _KEYWORDS:
        return [Pipeline("", [Simple(words, (), (), True)])]
    excess = next(islice(_PIPE.finditer(line), _MAX_PIPES, None), None)
    masked = _MISREAD.sub(
        lambda sign: _MASKS.get(sign[0], sign[0]), line[: excess.start()] if excess else line
    )
    source = masked.encode(errors="replace") + b"\n"
    if not (root := _tree_of(source)):
        return script_of([Unparsed()])
    converter = _Converter(source)
    items = converter.sequence(root.children, 0)
    if excess or converter.has_other_errors(root):
        items.insert(0, Unparsed())
    return script_of(items)


def _tree_of(source: bytes) -> Tree | None:
    """Parse a text, or give up: after some errors, the grammar reads all the rest again at each step."""
    parser = tree_sitter.Parser(_language())
    if len(source) <= 4 * _CHUNK_BYTES:
        return parser.parse(source).root_node
    reads_left = _MAX_READS

    def read(offset: int, _: tree_sitter.Point) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[offset : offset + _CHUNK_BYTES] if reads_left > 0 else b""

    root = parser.parse(read).root_node
    return root if reads_left > 0 else None


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


class _Converter:
    """Turns the grammar's tree into the parts of `syntax.py`.

    The grammar binds operators and redirections otherwise than bash does. So a list is first made flat.
    """

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._understood_errors = 0

    def has_other_errors(self, root: Tree) -> bool:
        errors, pending = 0, [root] if root.has_error else []
        while pending:
            tree = pending.pop()
            errors += tree.is_error or tree.is_missing
            pending += (one for one in tree.children if one.has_error)
        return errors > self._understood_errors

    def sequence(self, trees: Iterable[Tree], depth: int) -> Items:
        items: Items = []
        pending = list(trees)[::-1]
        while pending:  # not by recursion, as a long list is a deep tree
            tree = pending.pop()
            if (kind := tree.type) in _OPERATORS:
                items.append(kind)
            elif kind in ("list", "pipeline", "ERROR"):
                pending += tree.children[::-1]
            elif tree.is_named:
                items += self._statement(tree, depth + 1) if depth < _MAX_DEPTH else [Unparsed()]
        return items

    def _script(self, trees: Iterable[Tree], depth: int) -> Script:
        return script_of(self.sequence(trees, depth))

    def _statement(self, tree: Tree, depth: int) -> Items:
        kind, children = tree.type, tree.children
        if kind in _COMMANDS:
            return self._command([], [tree] if kind == "variable_assignment" else children, depth)
        if kind == "redirected_statement":
            has_body = children[0].type not in _REDIRECTS
            return self._command(self.sequence(children[:has_body], depth), children[has_body:], depth)
        if kind in _REDIRECTS:
            return self._command([], [tree], depth)
        if kind == "test_command" or (children and children[0].type == "(("):
            return [self._test(tree, depth)]
        if kind in _SEQUENCES:
            return [Group("branch" if kind == "else_clause" else "braces", self._script(children, depth))]
        return self._compound(tree, depth)

    def _compound(self, tree: Tree, depth: int) -> Items:
        children = tree.children
        match tree.type:
            case "subshell":
                return [Group("subshell", self._script(children, depth))]
            case "negated_command":
                return [Group("braces", script_of([*self.sequence(children, depth), Simple(["test"])]))]
            case "if_statement" | "elif_clause":
                kinds = [one.type for one in children]
                then = kinds.index("then") if "then" in kinds else len(kinds)
                others = [one for one in children if one.type in ("elif_clause", "else_clause")]
                body = self._script((one for one in children[then:] if one not in others), depth)
                items = [*self.sequence(children[:then], depth), "&&", Group("branch", body)]
                return [Group("braces", script_of(items + self.sequence(others, depth)))]
            case "while_statement" | "c_style_for_statement":
                return [Group("loop", self._script(children, depth))]
            case "case_statement":
                branches = [Group("branch", self._script(one.children, depth)) for one in children[2:]]
                return [
                    Group(
                        "braces", script_of([*(self._test(one, depth) for one in children[1:2]), *branches])
                    )
                ]
            case "for_statement" if variable := tree.child_by_field_name("variable"):
                substitutions: list[Script] = []
                words = self._words(tree.children_by_field_name("value"), substitutions, depth) or ['"$@"']
                body = self._script(tree.children_by_field_name("body"), depth)
                return [For(self._text(variable, [], depth), Simple(words, (), substitutions), body)]
            case "function_definition" if name := tree.child_by_field_name("name"):
                return [Function(self._text(name, [], depth), self._script(children, depth))]
        return []

    def _test(self, tree: Tree, depth: int) -> Simple:
        """Return an expression as a command that does nothing but run its substitutions."""
        substitutions: list[Script] = []
        self._text(tree, substitutions, depth)
        return Simple(["test"], (), substitutions)

    def _command(self, before: Items, trees: Sequence[Tree], depth: int) -> Items:
        """Add words and redirections to the last command of `before`, or make a command of them."""
        last = before.pop() if before else ";"
        last = Simple(()) if isinstance(last, str) else last
        simple = last if isinstance(last, Simple) else Simple(())
        words, redirects, substitutions = [], list(simple.redirects), list(simple.substitutions)
        after: list[Tree] = []
        pending = list(trees)[::-1]
        while pending:
            tree = pending.pop()
            if tree.type not in _REDIRECTS:
                words.append(tree)
                continue
            if words and words[-1].type == "number" and words[-1].end_byte == tree.start_byte:
                words.pop()  # the grammar takes the 0 of `0>&1` for an argument
            if tree.type == "heredoc_redirect":
                redirects.append(self._here_document(tree, substitutions, depth))
                # The rest of the line is inside the here-document's node.
                rest = [one for one in tree.children if not one.type.startswith(("<<", "heredoc_", "file_d"))]
                own = next(
                    (n for n, one in enumerate(rest) if one.type in {"pipeline", *_OPERATORS}), len(rest)
                )
                pending += rest[:own][::-1]
                after += rest[own:]
            else:
                redirect, arguments = self._redirect(tree, substitutions, depth)
                redirects.append(redirect)
                pending += arguments[::-1]
        whole = Simple([*simple.words, *self._words(words, substitutions, depth)], redirects, substitutions)
        node = whole if isinstance(last, Simple) else Redirected(last, whole)
        return [*before, node, *self.sequence(after, depth)]

    def _redirect(self, tree: Tree, substitutions: list[Script], depth: int) -> tuple[Redirect, list[Tree]]:
        """Return a redirection, and the arguments that follow it, which the grammar puts inside it."""
        targets = [one for one in tree.named_children if one.type not in ("file_descriptor", "ERROR")]
        end = targets[0].start_byte if targets else tree.end_byte
        operator = self._source[tree.start_byte : end].decode().strip()
        self._understood_errors += operator.endswith("<>")
        own = next(_adjacent(targets, self._source), [])
        return Redirect(operator, "".join(self._words(own, substitutions, depth))), targets[len(own) :]

    def _here_document(self, tree: Tree, substitutions: list[Script], depth: int) -> Redirect:
        parts = {one.type: one for one in tree.children}
        if "heredoc_body" not in parts:
            return Redirect("<<", "")
        text = self._text(parts["heredoc_body"], substitutions, depth)
        if re.search(r"['\"\\]", self._text(parts["heredoc_start"], [], depth)):
            return Redirect("<<'", text)

        def substitute(backquoted: re.Match[str]) -> str:
            if backquoted[1] is None:
                return backquoted[0]
            substitutions.append(parse_bash(re.sub(f"[{PLACEHOLDERS}]", WILDCARD, backquoted[1])))
            return placeholder(len(substitutions) - 1)

        return Redirect("<<", _BACKQUOTED.sub(substitute, text))  # the grammar overlooks these here

    def _words(self, trees: Sequence[Tree], substitutions: list[Script], depth: int) -> list[str]:
        return [
            "".join([self._text(one, substitutions, depth) for one in word])
            for word in _adjacent(trees, self._source)
        ]

    def _text(self, tree: Tree, substitutions: list[Script], depth: int) -> str:
        """Return a node's text. Each substitution becomes a placeholder, and is added to the list."""
        position, end, text = tree.start_byte, tree.end_byte, ""
        pending = [tree] if _MAY_SUBSTITUTE.search(self._source, position, end) else []
        while pending:
            inner = pending.pop()
            if inner.type not in _SUBSTITUTIONS:
                pending += inner.children[::-1]
                continue
            # Inside quotes, the grammar counts the spaces before a substitution as a part of it.
            start = inner.end_byte - len(self._source[inner.start_byte : inner.end_byte].lstrip())
            text += self._source[position:start].decode() + self._substitution(inner, substitutions, depth)
            position = inner.end_byte
        text += self._source[position:end].decode()
        return text if text.isascii() else text.translate(_UNMASKED)

    def _substitution(self, tree: Tree, substitutions: list[Script], depth: int) -> str:
        if tree.type == "arithmetic_expansion":
            for one in tree.named_children if depth < _MAX_DEPTH else ():
                self._text(one, substitutions, depth + 1)
            return WILDCARD
        substitutions.append(self._script(tree.children, depth))
        is_process = tree.type == "process_substitution"
        return f"/dev/fd/{WILDCARD}" if is_process else placeholder(len(substitutions) - 1)


def _adjacent(trees: Sequence[Tree], source: bytes) -> Iterator[list[Tree]]:
    """Yield the nodes of each word. The grammar sometimes splits a word where it has no space."""
    word: list[Tree] = []
    for tree in trees:
        if word and source[word[-1].end_byte : tree.start_byte] not in (b"", b"\\\n"):
            yield word
            word = []
        if tree.type != "comment":
            word.append(tree)
    if word:
        yield word
