"""The Debrief page, which an exercise gives to the console."""
