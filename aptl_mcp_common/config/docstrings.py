"""Reads the docstrings of a model's fields from its source.

pydantic can do this as each model is defined, but that slows every start. Only the JSON Schema needs them.
"""

import ast
import inspect
from itertools import pairwise
from textwrap import dedent


def field_docstrings(model: type) -> dict[str, str]:
    """Return the docstring of each field that the class itself declares, by the field's name."""
    docstrings = {}
    try:
        (definition,) = ast.parse(dedent(inspect.getsource(model))).body
    except (OSError, TypeError):  # a plug-in's model may be made at run time
        return {}
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings
