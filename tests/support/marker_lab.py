"""The exercise that was recorded with real Suricata, with its answer key."""

import gzip
import json
import re
from datetime import UTC, datetime
from pathlib import Path

from .debriefing import RED, START, Lab

FOLDER = Path(__file__).parents[1] / "features" / "exercise" / "marker-lab"


class MarkerLab(Lab):
    """The key is taken out of the record and the alerts. `owners` has each alert's action, or `None`."""

    def __init__(self):
        super().__init__()
        truth = json.loads((FOLDER / "run1-truth.json").read_text())
        start, end = (datetime.fromtimestamp(truth["phases"][one], UTC) for one in ("solo", "end"))
        self.last_second = (end - START).total_seconds()
        self.exercise |= {"start": start.isoformat(), "end": None}
        self.exercise["red"]["callers"] = ["local"]
        self.calls, self.events = _lines("run1-record.jsonl.gz"), _lines("run1-eve.jsonl.gz")
        call_ids, self.kinds, self.owners, self.from_red = {}, {}, {}, []
        for call in self.calls:
            _, number, command = re.split(r"^export N=(\d+); ", call["arguments"]["command"])
            call["arguments"]["command"], call_ids[int(number)] = command, call["call_id"]
            self.kinds[call["call_id"]] = truth["kinds"][number]
        for line, event in enumerate(self.events, 1):
            port = event.pop("src_port", 0)
            event.get("flow", {}).pop("src_port", None)
            if "alert" in event and datetime.fromisoformat(event["timestamp"]) >= start:
                alert_id, is_from_red = f"alerts.json:{line}", event["src_ip"] == RED
                self.owners[alert_id] = call_ids.get((port - 10_000) // 100) if is_from_red else None
                self.from_red += [alert_id] * is_from_red


def _lines(name):
    return [json.loads(line) for line in gzip.decompress((FOLDER / name).read_bytes()).splitlines()]
