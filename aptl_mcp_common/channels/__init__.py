"""The ways to start a program on a target, on a terminal or on pipes.

`base` defines the interface, `ssh` implements it, and `targets` picks the implementation for a config.
"""
