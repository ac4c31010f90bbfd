"""Vendor-specific tools that cannot be written as queries. A config loads them with its `tools` key."""
