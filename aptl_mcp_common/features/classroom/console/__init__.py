"""The instructor's console: pages to watch, step in, replay and debrief, served under `/console`."""
