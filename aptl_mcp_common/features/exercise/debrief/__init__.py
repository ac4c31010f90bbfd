"""Matches the commands that red ran with the alerts that the sensors raised."""
