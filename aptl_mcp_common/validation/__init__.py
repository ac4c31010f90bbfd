"""The schemas of a tool's arguments, and the validation of a call against them."""
