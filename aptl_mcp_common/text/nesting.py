"""The limit on how deeply JSON from outside may be nested."""

MAX_NESTING = 64

_CONTAINERS = (dict, list)  # `dict | list` would be built again for each value


def nested_deeper_than(limit: int, value: object) -> bool:
    """Whether a JSON value has more than `limit` levels of lists and objects. It does not recurse."""
    level = [value]
    for _ in range(limit + 1):
        containers = [one for one in level if isinstance(one, _CONTAINERS)]
        if not containers:
            return False
        level = [child for one in containers for child in (one.values() if isinstance(one, dict) else one)]
    return True
