"""Parses the ids of CVE, CWE, CAPEC, ATT&CK and ASVS, however a person or an agent types them."""

import re
from collections.abc import Iterator

_SEPARATOR = r"[\s_\u2010-\u2015\u2212-]"
_CVE = rf"CVE{_SEPARATOR}*(?P<year>[0-9]{{4}}){_SEPARATOR}+(?P<serial>[0-9]{{4,12}})"
_ANY_ID = re.compile(
    rf"""(?<![a-z0-9])(?:
        {_CVE}
      | (?P<mitre>CWE|CAPEC){_SEPARATOR}*0*(?P<number>[0-9]{{1,6}})
      | (?:ATT&?A?CK{_SEPARATOR}*)?(?P<attack>(?:TA|DET|AN|DC|DS|[TMGSC])[0-9]{{4}})
        (?:\s*[./]\s*(?P<sub>[0-9]{{3}}))?
      | (?:ASVS{_SEPARATOR}*(?:v?(?P<edition>[0-9]\.[0-9]\.[0-9]){_SEPARATOR}+)?v?|^\s*v(?=[0-9.]+\s*$))
        (?P<requirement>[0-9]{{1,2}}\.[0-9]{{1,2}}\.[0-9]{{1,2}})
    )(?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
)
_ANY_CVE = re.compile(_CVE, re.IGNORECASE)
_SERIALS_PER_YEAR = 10**12

ID_EXAMPLES = "CVE-2021-44228, CWE-89, CAPEC-66, T1059.001, M1050, G0016, S0002 or ASVS-1.2.5"


def parse_id(text: str) -> str | None:
    """Return the canonical form of an id, or None if the text is not one.

    An ASVS id that names no edition gets `*` as its edition.
    """
    match = _ANY_ID.fullmatch(text.strip()) or _ANY_ID.fullmatch("".join(text.split()))
    return _canonical(match) if match else None


def split_ids(query: str) -> tuple[list[str], str]:
    """Return the canonical ids found in a query, and the query with those ids removed."""
    if whole := parse_id(query):
        return [whole], ""
    return list(dict.fromkeys(map(_canonical, _ANY_ID.finditer(query)))), _ANY_ID.sub(" ", query)


def without_cves(text: str) -> str:
    """Return the text with its CVE ids removed."""
    return _ANY_CVE.sub(" ", text)


def cves_in(text: str) -> Iterator[str]:
    """Yield the canonical form of each CVE id in the text."""
    return map(_canonical, _ANY_CVE.finditer(text))


def cve_number(cve_id: str) -> int:
    """Return an integer key that sorts CVEs by year and then by serial number."""
    _, year, serial = cve_id.split("-")
    return int(year) * _SERIALS_PER_YEAR + int(serial)


def cve_id_of(number: int) -> str:
    """Return the CVE id for a key made by `cve_number`."""
    return "CVE-{:04}-{:04}".format(*divmod(number, _SERIALS_PER_YEAR))


def checked_cve_id(text: str) -> str:
    """Return the canonical form of a CVE id. Raises `ValueError` if the text is not one."""
    if not (cve_id := parse_id(text) or "").startswith("CVE-"):
        raise ValueError(f"{text[:40]!r} is not a CVE id")
    return cve_id


def _canonical(match: re.Match[str]) -> str:
    if match["year"]:
        return f"CVE-{match['year']}-{int(match['serial']):04}"
    if match["mitre"]:
        return f"{match['mitre'].upper()}-{match['number']}"
    if match["attack"]:
        return f"ATT&CK-{match['attack'].upper()}" + (f".{match['sub']}" if match["sub"] else "")
    return f"ASVS-v{match['edition'] or '*'}-{match['requirement']}"
