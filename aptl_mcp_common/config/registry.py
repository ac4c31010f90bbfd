"""The `registry` block: a list of vendors and their vulnerabilities, kept in two text files."""

from typing import Self

from pydantic import model_validator

from .base import Block
from .containers import OptionalPath


class Registry(Block):
    """A pair of pipe-delimited files. Without both, a small made-up sample is served."""

    vendors: OptionalPath = None
    vulnerabilities: OptionalPath = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.vendors is None) != (self.vulnerabilities is None):
            missing = "vendors" if self.vendors is None else "vulnerabilities"
            raise ValueError(f"{missing} names no file; give both files, or neither for the sample")
        return self
