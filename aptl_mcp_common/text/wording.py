"""Words that messages share."""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 tool" or "1,200 tools"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
