"""The chat service: an OpenAI-compatible API that answers questions with a runtime's tools."""
