"""What the `doctor` checks of every kind of block share: the report, and the first steps."""
