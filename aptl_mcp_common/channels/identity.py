"""Tells our shells on a target from any other process, even after a pid has been reused.

A shell does two things as it starts. It puts a tag into the environment of all that it runs, which holds
this server's id and the shell's pid. And it reports its birth: when it started, in which run of its machine.
"""

import os
import re
import secrets
from functools import cache
from typing import NamedTuple

TAG_VARIABLE = "APTL_SHELL"
BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id"
BOOT_ID = rb"[0-9a-f]{8}-[0-9a-f-]{27}"

# These are builtins, so they cost no process. A file that cannot be read leaves its variable empty.
READ_BIRTH = (
    rf"__aptl_b= __aptl_i= __aptl_s=; {{ \read -r __aptl_b <{BOOT_ID_FILE}; "
    r"\read -r __aptl_i </proc/1/stat; \read -r __aptl_s </proc/$$/stat; } 2>/dev/null || :"
)
BIRTH = "<$__aptl_b|$__aptl_i|$__aptl_s>"
"""After `READ_BIRTH`, this expands to the text that `Birth.find` reads."""

_STAT = rb"\d+ \([^\n]{0,64}?\) \S(?: -?\d+){18} (\d{1,20})[ \d-]*\n?"  # the group is the start time
_BIRTH = re.compile(rb"<(%b)?\n?\|(?:%b)?\|%b>" % (BOOT_ID, _STAT, _STAT))


class Birth(NamedTuple):
    """When a shell started, by its own machine's clock."""

    boot: str
    """Names the run of the machine. See `boot_name`."""
    tick: int
    """The start time, as /proc gives it."""

    @classmethod
    def find(cls, text: bytes) -> "Birth | None":
        """Return the birth that a shell has printed, or `None` if its machine has no /proc."""
        if not (found := _BIRTH.search(text)):
            return None
        return cls(boot_name(found[1], int(found[2]) if found[2] else None), int(found[3]))


def boot_name(boot_id: bytes | None, first_process_tick: int | None) -> str:
    """Return a name that changes when a machine reboots, and when a container restarts on the same kernel."""
    return f"{(boot_id or b'').decode()}/{first_process_tick}"


def server_id() -> str:
    """Return the random id of this process. A forked process has another."""
    return _id_of(os.getpid())


def tag() -> str:
    """Return the assignment that a shell exports. In a command line, it also marks that shell itself."""
    return f"{TAG_VARIABLE}={server_id()}:$$"


def identify() -> str:
    """Return the commands that export the tag and prepare `BIRTH`."""
    return f"export {tag()}; {READ_BIRTH}"


@cache
def _id_of(pid: int) -> str:
    return secrets.token_hex(8)
