"""Everything that keeps secrets out of replies, errors, logs and the record."""
