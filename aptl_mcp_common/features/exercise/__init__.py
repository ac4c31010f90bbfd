"""An exercise: its file, its tools, and the debrief of what red did and what was detected."""

EXTENSIONS = {
    "alert_source": {"file": "sensors.files:FileAlerts", "opensearch": "sensors.opensearch:OpenSearchAlerts"},
    "block": {"alerts": "sensors.block:KIND"},
    "ocsf": {"events": "ocsf:ocsf_events"},
    "exercise": {"file": "tools:ServedExercise"},
    "teams": {"exercise": "tools:ServedExercise.of"},
    "roster_teams": {"exercise": "teams:fill_teams"},
    "console_section": {"debrief": "console.pages:DebriefPages"},
    "flags": {"exercise": "flags:add_flags"},
    "command": {"debrief": "debrief_command:debrief", "exercise": "command:exercise"},
}
