"""A registry of vendors and their vulnerabilities, in two pipe-delimited files."""
