"""What an instructor runs a class with: access for a roster, tools and the console."""

EXTENSIONS = {"command": {"access": "access.command:access", "console": "console.command:console"}}
