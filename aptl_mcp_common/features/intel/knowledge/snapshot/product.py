"""Recognises one product under the different spellings that the catalogues use for it.

A word that may be left out of a name is optional on both sides of every comparison. Leaving it out of only
one side would make a product differ from itself, and its CVEs would be shown.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from ..records import Json

Words = tuple[str, ...]

_WORD = re.compile(r"[^\W_]+\+*")
# Words that a name may have or lack, as in XZ Utils, log4j-core, the Linux kernel.
_FILLERS = ("the", "utils", "core", "develop", "project", "kernel")
# Edition words that may follow a name: Confluence Data Center, Exchange Server 2019 Cumulative Update 12.
_EDITION_WORDS = (
    "server|data|center|framework|enterprise|community|edition|ce|ee|open|source|plus|portable"
    "|esr|lts|version|cumulative|update|service|pack"
)
_EDITION = re.compile(rf"v?\d\w*|{_EDITION_WORDS}")
_NUMBERED = re.compile(r"(.{2,}[^\W\d])\d+")  # Log4j2, but not H2
_ANY_FILLER = "|".join(_FILLERS)
_BETWEEN_WORDS = rf"[\W_]{{0,2}}(?:(?:{_ANY_FILLER})[\W_]{{0,2}}){{0,3}}"
_KINDS_OF_SOFTWARE = "package|library|module|gem|crate"
_FOLLOWED_BY_VERSION = (
    rf"\)?(?:[ _-](?:{_ANY_FILLER}|{_EDITION_WORDS}|{_KINDS_OF_SOFTWARE}|and)){{0,6}}"
    r"(?: \([^()]{0,40}\))?,? \(?(?=before|through|prior|up to|versions? |<|v?\d+\.[\dx])"
)
# In "the Gallery plugin for WordPress before 1.2", the version is the plugin's.
_AS_PLATFORM = re.compile(r"\b(?:for|on|with) (?:\w+ )?$", re.IGNORECASE)


def _words(name: str) -> Words:
    folded = name.casefold()
    return tuple(_WORD.findall(re.sub(r"\(.*?\)|\.git$", " ", folded)) or _WORD.findall(folded))


def _without_fillers(words: Words) -> Words:
    """Remove the filler words, unless the name has no others."""
    return tuple(word for word in words if word not in _FILLERS) or words


def _without_editions(words: Words) -> Iterator[Words]:
    """Yield the words, and then each shorter form with one more trailing edition word removed."""
    for end in range(len(words), 0, -1):
        yield words[:end]
        if not _EDITION.fullmatch(words[end - 1]):
            return


def _forms(words: Words) -> set[Words]:
    """Return a name with and without its filler words, its edition and a trailing number."""
    forms = {form for start in (words, _without_fillers(words)) for form in _without_editions(start)}
    forms |= set(map(_without_fillers, forms))
    return forms | {(*form[:-1], found[1]) for form in forms if (found := _NUMBERED.fullmatch(form[-1]))}


def _spellings(vendor: str, product: str) -> Iterator[str]:
    """Yield every form of a product's name, with and without its vendor's name."""
    maker = _without_fillers(_words(vendor))
    for part in {product, *re.split(r",|;|/| and ", product)}:
        for form in _forms(_words(part)):
            own = tuple(word for word in form if word not in maker) or form
            for words in (form, own, maker + own, maker[:1] + own):
                for spelling in ("".join(words), "".join(_without_fillers(words))):
                    yield from (spelling, spelling.rstrip("0123456789"))


def _names_in(entry: Json) -> Iterator[tuple[str, str]]:
    """Yield each vendor and product that an entry gives, as such or as a CPE, a package or a repository."""
    yield entry.get("vendor", ""), entry.get("product", "")
    yield from (cpe.partition(":")[::2] for cpe in entry.get("cpes", []))
    yield "", (package := entry.get("package", ""))
    for path in package, re.split("/(?:tree|blob|-)/", entry.get("repo", ""))[0]:
        *_, owner, name = "", *re.split("[/:]", path.rstrip("/"))
        yield owner, name


def _prose_pattern(names: Iterable[Words]) -> str:
    any_name = "|".join(_BETWEEN_WORDS.join(map(re.escape, words)) for words in sorted(names))
    return rf"(?<![^\W_])(?:{any_name})\d?(?![^\W_])"


class Product:
    """Matches a product's name and aliases against prose, and against a CVE's `affected` entries."""

    def __init__(self, names: Sequence[str]) -> None:
        given = set(map(_words, names))
        # Distributions call Linux just "kernel".
        self._is_linux = any(_without_fillers(words) in (("linux",), ("kernel",)) for words in given)
        given |= {("linux", "kernel")} if self._is_linux else set()
        forms = {form for words in given for form in _forms(words)}
        self._keys = set(map("".join, forms))
        self._endings = {"".join(form[start:]) for form in forms for start in range(1, len(form))}
        self._in_prose = re.compile(_prose_pattern(map(_without_fillers, given)), re.IGNORECASE)
        self._with_version = re.compile(_prose_pattern(forms) + _FOLLOWED_BY_VERSION, re.IGNORECASE)
        last_words = {_without_fillers(form)[-1] for form in forms} | (
            {"kernel"} if self._is_linux else set()
        )
        self._prefilter = re.compile("|".join(r"[\W_]*".join(map(re.escape, word)) for word in last_words))

    def may_be_in(self, text: str) -> bool:
        """Return False only if no other method here could match the text. This is a fast prefilter."""
        return bool(self._prefilter.search(text.casefold()))

    def resembles(self, name: str) -> bool:
        """Return whether `name` contains one of the product's names, as CPython contains python."""
        spelling = "".join(_without_fillers(_words(name)))
        return any(key in spelling for key in self._keys)

    def is_named_in(self, prose: str) -> bool:
        """Return whether the prose has one of the product's names as whole words."""
        return bool(self._in_prose.search(prose))

    def has_a_version_in(self, prose: str) -> bool:
        """Return whether the prose names the product and then a version: "OpenSSH before 9.6"."""
        return bool(self._with_version.search(prose))

    def version_positions(self, prose: str) -> list[int]:
        """Return where the product's own versions follow its name in the prose."""
        return [
            found.end()
            for found in self._with_version.finditer(prose)
            if not _AS_PLATFORM.search(prose, max(0, found.start() - 40), found.start())
        ]

    def has_own_versions_in(self, entry: Json) -> bool:
        """Return whether an entry is about the product itself, so that its versions are the product's own."""
        if "product" in entry:
            return self._matches(entry.get("vendor", ""), entry["product"])
        return any(self._matches(vendor, product) for vendor, product in _names_in(entry))

    def is_listed_in(self, entry: Json) -> bool:
        """Return whether an entry is about the product, or about another vendor's package of it.

        Such a package has that vendor's version numbers.
        """
        return any(
            self._matches(vendor, product)
            or (self._is_linux and not vendor and _words(product) == ("kernel",))
            for vendor, product in _names_in(entry)
        )

    def is_abbreviated_in(self, entry: Json) -> bool:
        """Return whether an entry gives only the end of the name, as `tomcat`, or only a filler word."""
        names = ("".join(_words(product)) for _, product in _names_in(entry))
        return any(name in self._endings or name in _FILLERS for name in names)

    def _matches(self, vendor: str, product: str) -> bool:
        return not self._keys.isdisjoint(_spellings(vendor, product))
