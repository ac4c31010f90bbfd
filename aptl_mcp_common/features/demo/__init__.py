"""An embedded lab, to try the product with nothing else installed."""

EXTENSIONS = {"command": {"demo": "command:demo"}}
