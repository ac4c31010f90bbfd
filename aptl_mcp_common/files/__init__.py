"""Reads, writes and watches local files safely."""
