"""Reads pages of the docs, and the examples in them."""

import re

from .outside import PROJECT


def page(name):
    return (PROJECT / "docs" / name).read_text()


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
