"""Real and made-up vulnerability catalogues, and agents that query a store of them."""

import json
from pathlib import Path

from aptl_mcp_common.features.intel.knowledge.importer import import_files

from .agent import agent_for, config_with
from .outside import shared_file

REAL = {
    "cve": "cve5-sample.jsonl.gz",
    "kev": "kev.json.gz",
    "cwe": "cwec_v4.15.xml.gz",
    "capec": "capec_v3.9.xml.gz",
    "attack": "attack-enterprise-v18.1.json.gz",
    "asvs": "asvs-5.0.0.csv",
}


def real(source):
    """Return the path of a real catalogue in the outside data."""
    return shared_file(f"data/vulns/{REAL.get(source, source)}")


def cve(serial, text="A flaw in the parser.", *, updated="2099-02-01T00:00:00", state="PUBLISHED", **cna):
    words = {"rejectedReasons" if state == "REJECTED" else "descriptions": [{"lang": "en", "value": text}]}
    return {
        "dataType": "CVE_RECORD",
        "dataVersion": "5.1",
        "cveMetadata": {"cveId": f"CVE-2099-{serial:04}", "state": state, "dateUpdated": updated},
        "containers": {"cna": words | cna},
    }


def kev(*entries):
    """Return a made-up KEV catalogue. Each entry is a CVE's serial number, a vendor and a product."""
    listed = [
        {
            "cveID": f"CVE-2099-{serial:04}",
            "vendorProject": vendor,
            "product": product,
            "vulnerabilityName": f"{vendor} {product} Vulnerability",
            "shortDescription": "It is exploited.",
            "dateAdded": "2099-03-01",
        }
        for serial, vendor, product in entries
    ]
    head = {"catalogVersion": "2099.03.01", "dateReleased": "2099-03-01T00:00:00.1234Z"}
    return {**head, "count": len(listed), "vulnerabilities": listed}


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def store_with(*documents, store="store.db"):
    """Import the documents into a knowledge store, and return its path."""
    files = [Path(f"document-{number}.json") for number, _ in enumerate(documents)]
    for file, document in zip(files, documents, strict=True):
        file.write_text(json.dumps(document))
    import_files(Path(store), files)
    return Path(store).absolute()


def knowledge_agent(store, **block):
    return agent_for(config_with(knowledge={"store": str(store), **block}))


def ids(reply):
    return [one.get("id") or one["cve_id"] for one in reply["results"]]
