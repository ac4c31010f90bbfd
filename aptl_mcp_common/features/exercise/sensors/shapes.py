"""The keys that a map reads, as a tree of structs. Compiled maps read documents only through these."""

from functools import cached_property
from typing import Any

import msgspec

from .values import undotted


class Shape:
    """The keys that are read of one object. It must have them all before it is first used on a document.

    A strict shape is for msgspec, which decodes a line straight into `struct`, skips all else, and refuses a
    value of an unusual type. Any other is for `conform`, which is several times slower and takes anything.
    """

    def __init__(self, is_strict: bool = False) -> None:
        self.is_strict = is_strict
        self._values: dict[str, Any] = {}
        self._objects: dict[str, Shape] = {}

    def value(self, key: str, usual_type: Any = Any) -> str:
        """Return the attribute that will hold the value of a key, or `""` if it is missing."""
        known = self._values.setdefault(key, Any)
        if self.is_strict and usual_type is not Any and known is not str:
            self._values[key] = usual_type
        return f"value{list(self._values).index(key)}"

    def object(self, key: str) -> tuple[str, "Shape"]:
        """Return the attribute that will hold the object at a key, and its shape."""
        shape = self._objects.setdefault(key, Shape(self.is_strict))
        return f"object{list(self._objects).index(key)}", shape

    @cached_property
    def struct(self) -> type[msgspec.Struct]:
        """Its last attribute, `exists`, is false in the stand-in for a missing object."""
        fields: list[tuple[str, Any, Any]] = [(self.value(key), one, "") for key, one in self._values.items()]
        fields += [(self.object(key)[0], one.struct, one._missing) for key, one in self._objects.items()]
        fields += [("exists", bool, True)]
        keys = dict(
            zip((name for name, _, _ in fields), [*self._values, *self._objects, "(exists)"], strict=True)
        )
        return msgspec.defstruct(
            "Record", fields, rename=keys if self.is_strict else None, frozen=True, gc=False
        )

    def conform(self, value: Any) -> msgspec.Struct:
        """Return a parsed value in this shape."""
        if not (document := undotted(value)) and value != {}:
            return self._missing
        return self.struct(
            *[document.get(key, "") for key in self._values],
            *[
                one.conform(document[key]) if key in document else one._missing
                for key, one in self._objects.items()
            ],
        )

    @cached_property
    def _missing(self) -> msgspec.Struct:
        return self.struct(exists=False)
