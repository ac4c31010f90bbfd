"""Reads and writes files on a target, and in the local transfer folder."""

OWN_TRANSFER_FOLDERS = "per-caller"
"""The folder, within a transfer folder, that has a folder for each caller with values of its own."""
