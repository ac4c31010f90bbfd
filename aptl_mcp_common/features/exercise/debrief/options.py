"""Tells a program's flags from its operands, as getopt does."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Options(NamedTuple):
    """A program's arguments. A flag that takes no value has an empty one."""

    flags: list[tuple[str, str]]
    operands: list[str]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.flags)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.flags if name in names]

    def value(self, *names: str) -> str | None:
        """Return the last value of a flag with any of these names."""
        return values[-1] if (values := self.values(*names)) else None


def read_options(
    arguments: Sequence[str], value_flags: Collection[str], *, in_order: bool = False
) -> Options:
    """Read arguments. With `in_order`, the first operand ends the flags, as it begins another command."""
    flags: list[tuple[str, str]] = []
    operands: list[str] = []
    rest = iter(arguments)
    for word in rest:
        if word == "--":
            operands += rest
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            flags.append((name, next(rest, "") if name in value_flags and not equals else value))
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:], 2):
                if f"-{letter}" in value_flags:
                    flags.append((f"-{letter}", word[end:] or next(rest, "")))
                    break
                flags.append((f"-{letter}", ""))
        else:
            operands.append(word)
            if in_order:
                operands += rest
    return Options(flags, operands)
