"""One reader a source. Each turns what its publisher wrote into records, with no I/O."""
