"""A pack: one round of an exercise in one file, which can be debriefed with no lab."""
