"""An exercise: its file, its tools, and the debrief of what red did and what was detected."""
