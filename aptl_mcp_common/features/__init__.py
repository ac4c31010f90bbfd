"""Products that are built on the library, each in a folder of its own."""
