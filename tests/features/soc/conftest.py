import json
from datetime import UTC, datetime, timedelta
from itertools import groupby

import pytest

from support.opensearch import opensearch
from support.outside import shared_file


def pytest_collection_modifyitems(items):
    """The first test to use OpenSearch also waits for it to start, which takes minutes on a busy machine."""
    for item in items:
        if "running_indexer" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(600))


def lines_of(name):
    return [json.loads(line) for line in shared_file(f"data/soc/{name}").read_text().splitlines()]


def as_wazuh_stores(value):
    if isinstance(value, dict):
        return {key: as_wazuh_stores(item) for key, item in value.items()}
    return f"{value}.000000" if isinstance(value, int) and value >= 2**31 else str(value)


def made_up(time, groups, level=5, **data):
    rule = {"id": "100001", "level": level, "groups": groups, "description": "Made up"}
    return {
        "@timestamp": time.isoformat(),
        "agent": {"id": "007", "name": "web-01"},
        "rule": rule,
        "data": data,
    }


@pytest.fixture(scope="session")
def alerts():
    """Real alerts of 2022, a flood in 2021 whose times repeat, and a few of the last hours."""
    now, flood = datetime.now(UTC), datetime(2021, 6, 1, tzinfo=UTC)
    found = {f"real-alert-{n:09}": one for n, one in enumerate(lines_of("wazuh/alerts-sample.jsonl"))}
    found |= {f"flood-{n}": made_up(flood + timedelta(seconds=n // 7), ["flood"]) for n in range(10_300)}
    ids = {"event_type": "alert", "alert": {"category": "Web Application Attack", "severity": "1"}}
    early = datetime(2021, 1, 1, tzinfo=UTC)
    sysmon = {"eventdata": {"sourceIp": "198.51.100.1", "destinationIp": "198.51.100.2"}}
    return found | {
        "sysmon": made_up(early, ["sysmon"], win=sysmon),
        "lookup": made_up(early, ["named"]) | {"full_log": "query: WWW.Odd.example IN A"},
        "ids-mild": made_up(early, ["suricata"], event_type="alert", alert={"severity": "10"}),
        "web-lab": made_up(now - timedelta(minutes=1), ["web_attack"], srcip="192.0.2.1", url="/Login?a*b"),
        "web-stock": made_up(now - timedelta(hours=2), ["web", "attack"], srcip="192.0.2.2", url="/a-b"),
        "web-ids": made_up(now - timedelta(hours=3), ["suricata"], src_ip="192.0.2.1", **ids),
        "web-plain": made_up(now - timedelta(hours=4), ["web"], srcip="192.0.2.1"),
    }


@pytest.fixture(scope="session")
def archives():
    """Real EVE records, and one in the layout of Suricata 8 and one large flow, which are made up."""
    records = lines_of("suricata/eve-sample.jsonl")
    found = {
        f"eve-{n:03}": {"@timestamp": one["timestamp"], "data": as_wazuh_stores(one)}
        for n, one in enumerate(records)
    }
    time, dns = datetime(2020, 3, 1, tzinfo=UTC), {"queries": [{"rrname": "New.example", "rrtype": "TXT"}]}
    flow = as_wazuh_stores({"bytes_toserver": 5_000_000_000, "bytes_toclient": 1})
    return found | {
        "eve-8": made_up(time, [], event_type="dns", dns=dns),
        "eve-large": made_up(time, [], event_type="flow", src_ip="192.0.2.9", flow=flow),
    }


@pytest.fixture(scope="session")
def running_indexer(alerts, archives):
    template = json.loads(shared_file("data/soc/wazuh/wazuh-template.json").read_text())
    with opensearch() as indexer:
        indexer.admin.put("/_template/wazuh", json=template).raise_for_status()
        for kind, documents in {"alerts": alerts, "archives": archives}.items():
            for day, of_day in groupby(documents.items(), lambda entry: entry[1]["@timestamp"][:10]):
                indexer.add(f"wazuh-{kind}-4.x-{day.replace('-', '.')}", dict(of_day))
        yield indexer


@pytest.fixture
def indexer(running_indexer, monkeypatch):
    """A module that uses this is marked `xdist_group("opensearch")`, so that one instance serves all."""
    for name, value in running_indexer.variables.items():
        monkeypatch.setenv(name, value)
    return running_indexer


@pytest.fixture
def red_indices(indexer):
    """Add an index of each kind, of whose three shards the one node may hold only two."""
    names = [f"wazuh-{kind}-4.x-red" for kind in ("alerts", "archives")]
    settings = {"number_of_replicas": 0, "routing.allocation.total_shards_per_node": 2}
    for name in names:
        indexer.admin.put(f"/{name}?wait_for_active_shards=0", json={"settings": settings}).raise_for_status()
        indexer.admin.get(f"/_cluster/health/{name}?wait_for_active_shards=2").raise_for_status()
    yield
    indexer.admin.delete(f"/{','.join(names)}")
