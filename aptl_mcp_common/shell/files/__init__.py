"""Reads and writes files on a target, and in the local transfer folder."""
