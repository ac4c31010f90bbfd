"""The `registry` block: a list of vendors and their vulnerabilities, kept in two text files."""

from typing import Self

from pydantic import model_validator

from aptl_mcp_common.config.base import Block
from aptl_mcp_common.config.containers import OptionalPath


class Registry(Block):
    """A registry in two pipe-delimited files. If neither is given, a small made-up sample is served."""

    vendors: OptionalPath = None
    """The file that lists the vendors."""
    vulnerabilities: OptionalPath = None
    """The file that lists their vulnerabilities."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.vendors is None) != (self.vulnerabilities is None):
            missing = "vendors" if self.vendors is None else "vulnerabilities"
            raise ValueError(f"{missing} is not set. Give both files, or give neither to use the sample")
        return self
