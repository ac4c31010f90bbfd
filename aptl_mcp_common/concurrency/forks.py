"""Gives a forked process its own copy of state that two processes must not share."""

import os
from collections.abc import Callable
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

_resets: WeakKeyDictionary[object, Callable[[Any], object]] = WeakKeyDictionary()


def reset_after_fork(method: Callable[[], object]) -> None:
    """Call a bound method in the child of each fork, for as long as its object lives."""
    assert isinstance(method, MethodType)
    _resets[method.__self__] = method.__func__


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_reset_all)
