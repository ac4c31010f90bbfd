"""The debrief reads real OpenSearch to the end, through the shipped configs."""

import pytest

from support.command import aptl_json
from support.debriefing import Lab
from support.opensearch import PASSWORD

pytestmark = pytest.mark.xdist_group("opensearch")


@pytest.mark.parametrize("server", ["wazuh", "indexer", "network"])
def test_every_alert_is_read_past_ten_thousand_with_repeated_times(indexer, server):
    lab = Lab()
    lab.exercise |= {"start": "2021-06-01T00:00Z", "end": "2021-06-01T01:00Z"}
    lab.run(0, "curl http://web1/a")
    lab.calls[0]["time"] = "2021-06-01T00:01Z"
    lab.save()
    report = aptl_json("debrief", "exercise.json", "--record", "record", "--siem", server)
    assert [(one["events"], one["complete"]) for one in report["sources"]] == [(10_300, True)]
    assert report["actions"][0]["verdict"] == "missed"


@pytest.mark.parametrize(("password", "reason"), [("not-the-password", "401"), (PASSWORD, "shards answered")])
def test_a_wrong_password_or_a_missing_shard_gives_unknown(red_indices, password, reason, monkeypatch):
    monkeypatch.setenv("INDEXER_PASSWORD", password)
    lab = Lab()
    lab.run(10, "curl http://web1/a")
    lab.save()
    report = aptl_json("debrief", "exercise.json", "--record", "record", "--siem", "wazuh")
    assert (report["complete"], report["actions"][0]["verdict"]) == (False, "unknown")
    assert reason in report["warnings"][0]
