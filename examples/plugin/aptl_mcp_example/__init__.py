"""An example plug-in. Each module is imported only when a config or a command names it."""
