"""The shell engine: one-shot commands, persistent sessions and files on a target, and their tools.

It reaches a target only through the interface in `channels.base`.
"""
