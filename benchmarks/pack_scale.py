"""Measures making a pack of a large exercise and debriefing it, and the same for a tenth of it.

The baseline is the debrief of the lab's own files, whose actions the pack's must equal.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from debrief_scale import ALERTS_PER_ACTION, megabytes_of, seconds_of, write_exercise

LAB = "exercise.json --record . --alerts alerts.json"
COMMANDS = {
    "debrief of the lab": f"debrief {LAB} --json",
    "exercise pack": f"exercise pack {LAB}",
    "debrief of the pack": "debrief exercise.zip --json",
}


def measure(actions: int) -> None:
    with TemporaryDirectory() as name:
        folder, graded = Path(name), []
        write_exercise(folder, actions)
        for label, command in COMMANDS.items():
            arguments = ("-m", "aptl_mcp_common", *command.split())
            figures = f"{seconds_of(folder, *arguments):8.1f} {megabytes_of(folder, *arguments):8.0f}"
            print(f"{label:20} {actions * ALERTS_PER_ACTION:10,} {figures}")
            if command.endswith("--json"):
                graded.append(json.loads((folder / "output").read_text())["actions"])
        alerts, pack = ((folder / one).stat().st_size / 1e6 for one in ("alerts.json", "exercise.zip"))
        print(f"The alerts take {alerts:.0f} MB, and the pack {pack:.1f} MB.")
    if graded[0] != graded[1]:
        sys.exit("The pack's debrief differs from the lab's.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=int, default=3000)
    largest = parser.parse_args().actions
    print(f"{'':20}     alerts  seconds  peak MB")
    measure(largest // 10)
    measure(largest)
