"""Writes and checks configs, and the settings that give them to a client."""

EXTENSIONS = {
    "command": {
        "check": "check.command:check",
        "client-config": "client_config.command:client_config",
        "new": "new.command:new",
    },
    "client_formats": {"clients": "client_config.formats:FORMATS"},
}
