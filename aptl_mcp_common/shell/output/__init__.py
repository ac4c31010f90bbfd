"""The stages that a command's output passes, and where it is kept."""
