"""Recognises one product under the different spellings that the catalogues use for it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Json = Mapping[str, Any]

_WORD = re.compile(r"[^\W_]+\+*")
# Words that are ignored in a name, as in XZ Utils, log4j-core, the Linux kernel.
_IGNORED_WORDS = {"the", "utils", "core", "develop", "project", "kernel"}
# Edition words that may follow a name: Confluence Data Center, Exchange Server 2019 Cumulative Update 12.
_EDITION = re.compile(
    r"v?\d\w*|server|data|center|framework|enterprise|community|edition|ce|ee|open|source|plus|portable"
    r"|esr|lts|version|cumulative|update|service|pack"
)
_FOLLOWED_BY_VERSION = r",? (?:before|through|prior|up to|versions? |v?\d+\.\d)"


def _words(name: str) -> list[str]:
    words = _WORD.findall(re.sub(r"\(.*?\)|\.git$", " ", name.casefold())) or _WORD.findall(name.casefold())
    return [word for word in words if word not in _IGNORED_WORDS] or words


def _key(name: str) -> str:
    return "".join(_words(name))


def _without_editions(words: list[str]) -> Iterator[list[str]]:
    """Yield the words, and then each shorter form with one more trailing edition word removed."""
    for end in range(len(words), 0, -1):
        yield words[:end]
        if not _EDITION.fullmatch(words[end - 1]):
            return


def _spellings(vendor: str, product: str) -> Iterator[str]:
    """Yield a product's name with and without its vendor, its edition and a trailing number (Log4j2)."""
    vendor_words = _words(vendor)
    for part in {product, *re.split(r",|;|/| and ", product)}:
        for words in _without_editions(_words(part)):
            product_words = [word for word in words if word not in vendor_words] or words
            for spelling in map(
                "".join,
                (words, product_words, vendor_words + product_words, vendor_words[:1] + product_words),
            ):
                yield from (spelling, spelling.rstrip("0123456789"))


class Product:
    """Matches a product's name and aliases against prose, and against a CVE's `affected` entries."""

    def __init__(self, names: Sequence[str]) -> None:
        self._keys = set(map(_key, names))
        any_name = "|".join(r"[\W_]{0,2}".join(map(re.escape, _words(name))) for name in names)
        self._in_prose = re.compile(rf"(?<![^\W_])(?:{any_name})\d?(?![^\W_])", re.IGNORECASE)
        self._with_version = re.compile(self._in_prose.pattern + _FOLLOWED_BY_VERSION, re.IGNORECASE)
        self._prefilter = re.compile(
            "|".join(r"[\W_]*".join(map(re.escape, _words(name)[-1])) for name in names)
        )

    def may_be_in(self, text: str) -> bool:
        """Return False only if no other method here could match the text. This is a fast prefilter."""
        return bool(self._prefilter.search(text.casefold()))

    def resembles(self, name: str) -> bool:
        """Return whether `name` contains one of the product's names, as CPython contains python."""
        return any(key in _key(name) for key in self._keys)

    def is_named_in(self, prose: str) -> bool:
        """Return whether the prose has one of the product's names as whole words."""
        return bool(self._in_prose.search(prose))

    def has_a_version_in(self, prose: str) -> bool:
        """Return whether the prose names the product and then a version: "OpenSSH before 9.6"."""
        return bool(self._with_version.search(prose))

    def has_own_versions_in(self, entry: Json) -> bool:
        """Return whether an entry is about the product itself, so that its versions are the product's own."""
        if "product" in entry:
            return self._matches(entry.get("vendor", ""), entry["product"])
        return self.is_listed_in(entry)

    def is_listed_in(self, entry: Json) -> bool:
        """Return whether an entry is about the product, or about another vendor's package of it.

        Such a package has that vendor's version numbers.
        """
        names = [(entry.get("vendor", ""), entry.get("product", ""))]
        names += [cpe.partition(":")[::2] for cpe in entry.get("cpes", [])]
        names += [("", package := entry.get("package", ""))]
        for path in package, re.split("/(?:tree|blob|-)/", entry.get("repo", ""))[0]:
            *_, owner, name = "", *re.split("[/:]", path.rstrip("/"))
            names += [(owner, name)]
        return any(self._matches(vendor, product) for vendor, product in names)

    def _matches(self, vendor: str, product: str) -> bool:
        return not self._keys.isdisjoint(_spellings(vendor, product))
