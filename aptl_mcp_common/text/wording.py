"""Words that messages share."""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 tool" or "1,200 tools"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def label(value: str) -> str:
    """Return a verdict or status as words."""
    return value.replace("_", " ")


def duration(seconds: float | None) -> str:
    """Return seconds in the units that suit them, such as "1 min 5 s", or a dash for `None`."""
    if seconds is None:
        return "\N{EN DASH}"
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min" + (f" {rest} s" if rest else "")
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h" + (f" {minutes} min" if minutes else "")
