"""What an exercise gives to the console: the Debrief pages, and the strip at the top of every page."""
