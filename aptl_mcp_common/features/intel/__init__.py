"""Vulnerability intelligence: the catalogues, a registry, and a project's past fixes."""

EXTENSIONS = {"command": {"intel": "command:intel"}}
