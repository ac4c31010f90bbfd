"""A small class whose debrief is known, a hard one, and the means to serve and read their pages."""

import asyncio
import html
import re
from pathlib import Path

from aptl_mcp_common.files.writing import state_folder

from .debriefing import USER, WEB1, WEB2, Lab, at, write_lines

MARKUP = "<img src=x onerror=alert(1)>"


def small_class():
    """red-1 is detected twice and missed three times. red-2 is detected once, and missed four times."""
    lab = Lab()
    lab.exercise["name"] = "Übung 第三週"
    lab.call(5, "exercise_set_step", {"technique": "T1595.003"}, target=None)
    fetches = [
        *(("red-1", WEB1, f"/seen/{number}") for number in (1, 2)),
        *(("red-1", WEB1, f"/admin/{number}") for number in (1, 2, 3)),
        *(("red-2", WEB2, path) for path in ("/seen/3", "/admin/4", "/admin/5", "/backup/1", "/backup/2")),
    ]
    alerts, lab.ids = [], {}
    for number, (caller, host, path) in enumerate(fetches, 1):
        lab.ids[path] = lab.run(100 * number, f"curl http://{host}{path}", caller=caller)
        if "seen" in path:
            alerts.append(lab.network(100 * number, path, host=host))
    for caller, cited in {"blue-1": alerts[:2], "blue-2": alerts[2:]}.items():
        lab.call(2000, "exercise_file_finding", {"alert_ids": cited, "note": MARKUP}, caller=caller)
    return lab


def hard_class():
    """30 students with the longest names, 2,000 actions, long commands, hostile text and a damaged source."""
    lab, host = Lab(), "a-very-long-name." * 6 + "example"
    names = [f"{'red' if number < 15 else 'blue'}-{number:02}_".ljust(64, "W") for number in range(30)]
    lab.exercise |= {"name": "Übung 第三週", "red": lab.exercise["red"] | {"callers": names[:15]}}
    lab.exercise |= {
        "blue": {"callers": names[15:]},
        "hosts": {host: [WEB1], "web2": [WEB2]},
        "end": at(19_000),
    }
    lab.call(1, "exercise_set_step", {"technique": "T1595.003", "note": MARKUP}, caller=names[0], target=None)
    for number in range(2000):
        path = (
            f"/{['seen', 'a' * 200, 'admin', 'seen', 'admin', f'folder-{number % 7}'][number % 6]}/{number}"
        )
        command = f"curl http://{(WEB1, WEB2)[number % 5 > 2]}{path}"
        if number % 4 == 0:
            command += f" \\\n  -H 'x: {MARKUP}\x1b[31m\u202e'\nfor n in 1 2 3; do\n  echo {'x' * 300}\ndone"
        call_id = lab.run(10 + 9 * number, command, caller=names[number % 15])
        if number % 6 != 1 and number % 12 != 2:
            alert = {"rule": 1, "signature": MARKUP * 5} if "seen" in path else {"rule": None}
            alert_id = lab.network(10 + 9 * number, path, host=(WEB1, WEB2)[number % 5 > 2], **alert)
        if number % 3 == 0 and number % 14 < number % 45:
            finding = {"alert_ids": [alert_id], "note": MARKUP * 9, "technique": "T1546.003", "host": host}
            lab.call(15 + 9 * number, "exercise_file_finding", finding, caller=names[15 + number // 3 % 14])
        if number % 900 == 0:
            overrule = {"verdict": "possible", "note": MARKUP + "n" * 300, "by": "t" * 64}
            lab.exercise.setdefault("overrules", {})[call_id] = overrule
    lab.network(50, "/" + "b" * 300, source=USER, rule=7)
    lab.events.append({"timestamp": at(18_500), "of": "no known format"})
    return lab


def options_for(lab):
    """Save a lab with its record in the state folder, and return the options that serve its debrief."""
    lab.save()
    state_folder().mkdir(exist_ok=True)
    write_lines(state_folder() / "record" / "calls.jsonl", lab.calls)
    return {"exercise": "exercise.json", "alert_files": [Path("alerts.json")]}


async def ready(client, path, /, unless='id="loading"|Updating…', **query):
    """Return a page once it no longer says that it waits for something."""
    async with asyncio.timeout(100):
        while re.search(unless, page := await client.text(path, **query)):
            await asyncio.sleep(0.05)
    return page


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())
