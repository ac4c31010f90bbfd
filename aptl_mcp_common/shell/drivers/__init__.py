"""The drivers run jobs in each kind of shell, and end their processes.

A driver learns what happens in a shell from markers: short messages that it makes the shell print
among the commands' output (see `channels.markers`).

On some targets, a wrapper such as script(1) records every channel. A wrapper puts the program on a
terminal of its own, even if pipes were requested, and may exit with 0 whatever the program's status.
"""
