"""A searchable registry of vendors and their vulnerabilities, read from two pipe-delimited files."""
