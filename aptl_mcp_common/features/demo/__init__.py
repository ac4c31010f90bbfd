"""An embedded lab, to try the product with nothing else installed."""

EXTENSIONS = {"flags": {"demo": "command:add_flags"}, "command": {"demo": "command:demo"}}
