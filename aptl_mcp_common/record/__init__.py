"""Writes the record of every call, and reads it back."""
