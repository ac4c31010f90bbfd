"""The models of a config, and the code that loads one. A config is parsed once and never changes."""
