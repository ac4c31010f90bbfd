"""The chat service: an agent with the lab's tools, behind OpenAI's API."""

EXTENSIONS = {"checks": {"chat": "doctor:checks"}, "command": {"chat": "command:chat"}}
