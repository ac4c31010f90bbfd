"""The chat service: an agent with the lab's tools, behind OpenAI's API."""

EXTENSIONS = {"command": {"chat": "command:chat"}}
