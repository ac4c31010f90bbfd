"""Recognises one product under the many spellings that the catalogues have for it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Json = Mapping[str, Any]

_WORD = re.compile(r"[^\W_]+\+*")
# Words that make no other product of a name: XZ Utils, log4j-core, the Linux kernel.
_FILLERS = {"the", "utils", "core", "develop", "project", "kernel"}
# Words that may follow a name: Confluence Data Center, Exchange Server 2019 Cumulative Update 12.
_EDITION = re.compile(
    r"v?\d\w*|server|data|center|framework|enterprise|community|edition|ce|ee|open|source|plus|portable"
    r"|esr|lts|version|cumulative|update|service|pack"
)
_A_VERSION_FOLLOWS = r",? (?:before|through|prior|up to|versions? |v?\d+\.\d)"


def _words(name: str) -> list[str]:
    words = _WORD.findall(re.sub(r"\(.*?\)|\.git$", " ", name.casefold())) or _WORD.findall(name.casefold())
    return [word for word in words if word not in _FILLERS] or words


def _key(name: str) -> str:
    return "".join(_words(name))


def _ever_shorter(words: list[str]) -> Iterator[list[str]]:
    for end in range(len(words), 0, -1):
        yield words[:end]
        if not _EDITION.fullmatch(words[end - 1]):
            return


def _spellings(vendor: str, product: str) -> Iterator[str]:
    """With and without its vendor, its edition, and a number at its end, as in Apache Log4j2."""
    makers = _words(vendor)
    for part in {product, *re.split(r",|;|/| and ", product)}:
        for words in _ever_shorter(_words(part)):
            own = [word for word in words if word not in makers] or words
            for spelling in map("".join, (words, own, makers + own, makers[:1] + own)):
                yield from (spelling, spelling.rstrip("0123456789"))


class Product:
    def __init__(self, names: Sequence[str]) -> None:
        self._keys = set(map(_key, names))
        whole = "|".join(r"[\W_]{0,2}".join(map(re.escape, _words(name))) for name in names)
        self._in_prose = re.compile(rf"(?<![^\W_])(?:{whole})\d?(?![^\W_])", re.IGNORECASE)
        self._with_a_version = re.compile(self._in_prose.pattern + _A_VERSION_FOLLOWS, re.IGNORECASE)
        self._loosely = re.compile("|".join(r"[\W_]*".join(map(re.escape, _words(one)[-1])) for one in names))

    def may_be_in(self, text: str) -> bool:
        """A quick test that passes whatever any other here would."""
        return bool(self._loosely.search(text.casefold()))

    def resembles(self, name: str) -> bool:
        return any(key in _key(name) for key in self._keys)

    def is_named_in(self, prose: str) -> bool:
        return bool(self._in_prose.search(prose))

    def has_a_version_in(self, prose: str) -> bool:
        return bool(self._with_a_version.search(prose))

    def is_subject_of(self, entry: Json) -> bool:
        """The entry's versions are this product's own."""
        if "product" in entry:
            return self._is(entry.get("vendor", ""), entry["product"])
        return self.is_part_of(entry)

    def is_part_of(self, entry: Json) -> bool:
        """The entry is about it, if perhaps as another vendor's package with that vendor's versions."""
        names = [(entry.get("vendor", ""), entry.get("product", ""))]
        names += [cpe.partition(":")[::2] for cpe in entry.get("cpes", [])]
        names += [("", package := entry.get("package", ""))]
        for path in package, re.split("/(?:tree|blob|-)/", entry.get("repo", ""))[0]:
            *_, owner, name = "", *re.split("[/:]", path.rstrip("/"))
            names += [(owner, name)]
        return any(self._is(vendor, product) for vendor, product in names)

    def _is(self, vendor: str, product: str) -> bool:
        return not self._keys.isdisjoint(_spellings(vendor, product))
