"""The sources of alerts, and the formats that sensors write."""
