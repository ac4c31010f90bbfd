"""An exercise: its file, its tools, and the debrief of what red did and what was detected."""

EXTENSIONS = {"command": {"debrief": "debrief.command:debrief", "exercise": "command:exercise"}}
