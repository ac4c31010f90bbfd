"""Renders a debrief for people and for other tools."""
