"""The `knowledge` block: a local store of vulnerability catalogues that agents can search."""

from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, Field

from aptl_mcp_common.config.api import BaseUrl, Positive
from aptl_mcp_common.config.base import Block, Deferred
from aptl_mcp_common.config.containers import OptionalPath

_GITHUB = "https://raw.githubusercontent.com"


def _has_letter_or_digit(name: str) -> str:
    if not any(map(str.isalnum, name)):
        raise ValueError("must have a letter or a digit")
    return name.strip()


Name = Deferred[Annotated[str, AfterValidator(_has_letter_or_digit)]]


class Snapshot(Block):
    """A version of a product under test. A CVE of it is hidden unless it affects only earlier versions."""

    product: Name
    version: Name
    aliases: list[Name] = []
    """Other names that the catalogues use for the product, or for its vulnerabilities."""


class Downloads(Block):
    """The URL that each catalogue is downloaded from. A sync contacts no other, and follows no redirect."""

    cve: Deferred[BaseUrl] = f"{_GITHUB}/CVEProject/cvelistV5/main/cves"
    """The URL of the folder that holds `delta.json`, `deltaLog.json` and a folder for each year."""
    kev: Deferred[BaseUrl] = (
        "https://www.cisa.gov/sites/default/files/feeds/known_exploited_vulnerabilities.json"
    )
    cwe: Deferred[BaseUrl] = "https://cwe.mitre.org/data/xml/cwec_latest.xml.zip"
    capec: Deferred[BaseUrl] = "https://capec.mitre.org/data/xml/capec_latest.xml"
    attack: Deferred[BaseUrl] = (
        f"{_GITHUB}/mitre-attack/attack-stix-data/master/enterprise-attack/enterprise-attack.json"
    )
    asvs: Deferred[BaseUrl] = (
        f"{_GITHUB}/OWASP/ASVS/v5.0.0/5.0/docs_en/"
        "OWASP_Application_Security_Verification_Standard_5.0.0_en.csv"
    )
    ca_cert_path: OptionalPath = None
    """For a mirror: a PEM file with the only certificates to trust."""
    max_bytes: Deferred[Positive] = 100_000_000
    """The size limit of one download. A single CVE record is also limited to 10 MB."""


class Knowledge(Block):
    """A local store of the CVE, KEV, CWE, CAPEC, ATT&CK and ASVS catalogues."""

    store: OptionalPath = None
    """The SQLite file. By default, `knowledge.db` in the user's data folder."""
    snapshot: Snapshot | None = None
    """Hides the CVEs that may affect one version of a product."""
    downloads: Downloads = Field(default_factory=Downloads)

    @property
    def store_path(self) -> Path:
        return self.store or platformdirs.user_data_path("aptl-mcp") / "knowledge.db"
