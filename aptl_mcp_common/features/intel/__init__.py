"""Vulnerability intelligence: the catalogues, a registry, and a project's past fixes."""

EXTENSIONS = {
    "block": {
        "knowledge": "knowledge.tools:KIND",
        "registry": "registry.tools:KIND",
        "history": "history.tools:KIND",
    },
    "console_section": {"knowledge": "console.pages:KnowledgePages"},
    "flags": {"store": "console.flags:add_flags"},
    "command": {"intel": "command:intel"},
}
