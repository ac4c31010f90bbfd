"""Filters, stores, renders and records the output of commands."""
