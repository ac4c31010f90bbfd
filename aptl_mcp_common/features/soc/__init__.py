"""What is particular to one vendor's service: conversions, and tools of several requests."""

EXTENSIONS = {"conversions": {"vendors": "conversions:CONVERSIONS"}}
