"""The conversions that write an argument as one vendor's service takes it."""
