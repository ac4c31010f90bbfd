"""Runs jobs in each kind of shell, and ends their processes."""
