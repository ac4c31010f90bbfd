"""Finds the catalogues' ids in what people and agents type."""

import re
from collections.abc import Iterator

_GAP = r"[\s_\u2010-\u2015\u2212-]"
_CVE = rf"CVE{_GAP}*(?P<year>[0-9]{{4}}){_GAP}+(?P<serial>[0-9]{{4,12}})"
_ANY = re.compile(
    rf"""(?<![a-z0-9])(?:
        {_CVE}
      | (?P<mitre>CWE|CAPEC){_GAP}*0*(?P<number>[0-9]{{1,6}})
      | (?:ATT&?A?CK{_GAP}*)?(?P<attack>(?:TA|DET|AN|DC|DS|[TMGSC])[0-9]{{4}})
        (?:\s*[./]\s*(?P<sub>[0-9]{{3}}))?
      | (?:ASVS{_GAP}*(?:v?(?P<edition>[0-9]\.[0-9]\.[0-9]){_GAP}+)?v?|^\s*v(?=[0-9.]+\s*$))
        (?P<requirement>[0-9]{{1,2}}\.[0-9]{{1,2}}\.[0-9]{{1,2}})
    )(?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
)
_ANY_CVE = re.compile(_CVE, re.IGNORECASE)
_SERIALS = 10**12

FORMS = "CVE-2021-44228, CWE-89, CAPEC-66, T1059.001, M1050, G0016, S0002 or ASVS-1.2.5"


def parse_id(typed: str) -> str | None:
    """The id as it is stored. An ASVS id without an edition has `*` in its place."""
    found = _ANY.fullmatch(typed.strip()) or _ANY.fullmatch("".join(typed.split()))
    return _spelled(found) if found else None


def split_ids(query: str) -> tuple[list[str], str]:
    """The ids in a text, and the rest of it."""
    if whole := parse_id(query):
        return [whole], ""
    return list(dict.fromkeys(map(_spelled, _ANY.finditer(query)))), _ANY.sub(" ", query)


def without_cves(text: str) -> str:
    return _ANY_CVE.sub(" ", text)


def cves_in(text: str) -> Iterator[str]:
    return map(_spelled, _ANY_CVE.finditer(text))


def cve_number(cve_id: str) -> int:
    """A key under which CVEs sort by year and serial."""
    _, year, serial = cve_id.split("-")
    return int(year) * _SERIALS + int(serial)


def cve_id_of(number: int) -> str:
    return "CVE-{:04}-{:04}".format(*divmod(number, _SERIALS))


def checked_cve_id(given: str) -> str:
    if not (found := parse_id(given) or "").startswith("CVE-"):
        raise ValueError(f"{given[:40]!r} is not a CVE id")
    return found


def _spelled(found: re.Match[str]) -> str:
    if found["year"]:
        return f"CVE-{found['year']}-{int(found['serial']):04}"
    if found["mitre"]:
        return f"{found['mitre'].upper()}-{found['number']}"
    if found["attack"]:
        return f"ATT&CK-{found['attack'].upper()}" + (f".{found['sub']}" if found["sub"] else "")
    return f"ASVS-v{found['edition'] or '*'}-{found['requirement']}"
