"""The lab that this process runs in. A feature may recognise its own, and then change how configs load."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from . import plugins
from .config.loading import Draft
from .runtime import Runtime


class Lab:
    """A lab of which we know nothing but its configs."""

    flags: Sequence[str] = ()
    """The flags that put another `aptl-mcp` command into this lab, with its variables."""

    def read_config(self, source: Any, env_file: str | PathLike[str] | None) -> Draft:
        """Read a config as it applies in this lab."""
        return Draft.read(source, env_file)

    def runtime(self, *sources: Any, **options: Any) -> Runtime:
        """Return a runtime for this lab. The arguments are those of `Runtime`."""
        return Runtime(*sources, read_config=self.read_config, **options)


def current_lab() -> Lab:
    """Return the lab that a feature recognises from the flags or the environment, or else a plain one."""
    return next(filter(None, (recognise() for recognise in plugins.hooks("lab"))), Lab())
