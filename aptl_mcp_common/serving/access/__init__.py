"""The access file, and the authentication of the callers that it lists."""
