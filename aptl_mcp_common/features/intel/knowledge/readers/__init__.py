"""One reader for each source. A reader turns a publisher's document into records, and does no I/O."""
