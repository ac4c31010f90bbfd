"""An exercise: its file, its tools, and the debrief of what red did and what was detected."""

EXTENSIONS = {
    "alert_source": {"file": "sensors.files:FileAlerts", "opensearch": "sensors.opensearch:OpenSearchAlerts"},
    "exercise": {"file": "tools:ServedExercise"},
    "flags": {"exercise": "flags:add_flags"},
    "command": {"debrief": "debrief.command:debrief", "exercise": "command:exercise"},
}
