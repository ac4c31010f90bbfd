"""The ways to start a program on a target, on a terminal or on pipes."""
