"""A class that leaves a chained record and alerts in the working folder, and the packs of its exercises."""

import hashlib
import json
import zipfile
from pathlib import Path

from aptl_mcp_common.record.heads import read_heads

from .command import aptl, saved
from .debriefing import WEB1, Lab, at, write_lines
from .records import Process, moment

WEEK = 7 * 86_400


class Term:
    """One server for the whole term. Times are seconds from the start of the first week."""

    FLAGS = ("--record", "state/record", "--alerts", "alerts.json")

    def __init__(self):
        self.lab, self.server = Lab(), Process(Path("state/record"))

    def attack(self, time, path, *, is_seen=True, **fields):
        """Fetch a page as red, and return the id of the alert."""
        self.server.call(time, f"curl http://{WEB1}{path}", exit_code=0, **fields)
        return self.lab.network(time + 0.05, path) if is_seen else None

    def find(self, time, caller, *alert_ids, note="seen"):
        arguments = {"alert_ids": alert_ids, "note": note}
        self.server.call(
            time, kind="read", caller=caller, tool="exercise_file_finding", target=None, arguments=arguments
        )

    def stop(self, name, start, /, *, at_time=None, **keys):
        """Write the file of an hour's exercise, with the heads as they are at its end or at a later time."""
        stopped = at_time or start + 3600
        self.lab.network(start + 3599, source="192.0.2.50", rule=99)
        self.save(stopped)
        heads = read_heads(Path("state/record"), moment(start), moment(stopped)).model_dump(mode="json")
        times = {"name": name, "start": at(start), "end": at(start + 3600), "record_heads": heads}
        return saved(self.lab.exercise | times | keys, f"{name}.json")

    def save(self, until=float("inf")):
        self.server.save(until)
        write_lines("alerts.json", self.lab.events)

    def pack(self, exercise, *flags):
        aptl("exercise", "pack", exercise, *self.FLAGS, *flags)
        return exercise.with_suffix(".zip")


def members_of(pack):
    with zipfile.ZipFile(pack) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def all_bytes(pack):
    return Path(pack).read_bytes() + b"".join(members_of(pack).values())


def zipped(members, *, is_forged=False, name="changed.zip"):
    """Write a pack. A forged one has a manifest that fits its members."""
    if is_forged:
        files = {one: hashlib.sha256(data).hexdigest() for one, data in members.items() if one != "pack.json"}
        members = members | {"pack.json": json.dumps(json.loads(members["pack.json"]) | {"files": files})}
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    return Path(name)
