"""Vulnerability intelligence: the catalogues, a registry, and a project's past fixes."""

EXTENSIONS = {
    "block": {
        "knowledge": "knowledge.tools:KIND",
        "registry": "registry.tools:KIND",
        "history": "history.tools:KIND",
    },
    "command": {"intel": "command:intel"},
}
