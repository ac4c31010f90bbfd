"""The features, each in a folder of its own. The library finds them here, and imports none by name.

A feature's `__init__.py` has `EXTENSIONS`, the table of what it adds: for each kind, the names with their
`module:object`. Every start reads these tables, so that file imports nothing.
"""
