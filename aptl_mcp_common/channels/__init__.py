"""The ways to start a program on a target, on a terminal or on pipes.

`base` defines the interface, `ssh` and `exec` implement it, and `targets` picks one of them for a config.
"""
