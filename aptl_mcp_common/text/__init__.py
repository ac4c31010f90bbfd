"""Parses the times, ids and names that people type, and cleans the text that we show them."""
