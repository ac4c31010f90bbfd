"""The names by which configs use the tools of `features/soc`. Users copy them, so they never change."""
