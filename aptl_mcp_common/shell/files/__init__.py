"""Reads and writes files on a target, over SFTP or through its shell, and in the local transfer folder."""
