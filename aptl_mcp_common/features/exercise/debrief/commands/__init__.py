"""Reads from a command line what it does, as far as a sensor could see it. Nothing is run.

`bash.py` or `windows.py` parses a line, and `interpreter.py` follows it. `launchers.py` knows the programs
that run other programs, and `effects.py` notes what each of the rest does.
"""

from .bash import pieces_of
from .effects import file_command, words_in
from .interpreter import parse_command
from .model import UNKNOWN_HOST, Command, Elevation, FileUse, Invocation, Login, program_name
from .shell import Shell, home_of, real_path
from .windows import windows_shell_of

__all__ = [
    "UNKNOWN_HOST",
    "Command",
    "Elevation",
    "FileUse",
    "Invocation",
    "Login",
    "Shell",
    "file_command",
    "home_of",
    "parse_command",
    "pieces_of",
    "program_name",
    "real_path",
    "windows_shell_of",
    "words_in",
]
