"""The JSON Schema of a config, for editors and for the config reference."""

import inspect
import json
import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from .. import plugins
from ..errors import ConfigError
from .models import Config
from .typed import block_model

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


class PlainSchema(GenerateJsonSchema):
    """Generates a JSON Schema without field titles."""

    with_plugins = False
    """Whether to describe what the installed plug-ins add, too."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _EditorSchema(PlainSchema):
    """Generates a JSON Schema that also accepts `${VARIABLE}` in place of any single value."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = super().generate_inner(schema)
        is_choice = schema["type"] == "literal" and "enum" in generated
        has_pattern = schema["type"] == "str" and "pattern" in generated
        if is_choice or has_pattern or schema["type"] in ("int", "float", "bool"):
            return {"anyOf": [generated, _VARIABLE]}
        return generated


class _EditorSchemaWithPlugins(_EditorSchema):
    with_plugins = True


def config_schema(generator: type[PlainSchema]) -> dict[str, Any]:
    """Return the JSON Schema of a config, in which the added kinds of block are keys like the others."""
    models: dict[str, type[BaseModel]] = {}
    ours = [one.name for one in plugins.ours("block")]
    for key in plugins.names("block") if generator.with_plugins else ours:
        with suppress(ConfigError):  # a broken plug-in is left out
            if key not in Config.model_fields and (extension := plugins.find("block", key)):
                models[key] = block_model(extension)
    every: list[type[BaseModel]] = [Config, *models.values()]
    refs, defined = models_json_schema([(model, "validation") for model in every], schema_generator=generator)
    definitions = defined["$defs"]
    schema = definitions.pop(refs[Config, "validation"]["$ref"].rpartition("/")[2])
    for key, model in models.items():
        schema["properties"][key] = {
            "anyOf": [refs[model, "validation"], {"type": "null"}],
            "default": None,
            "description": inspect.cleandoc(model.__doc__ or "").partition("\n\n")[0],
        }
    return {"$defs": definitions, **schema}


def _misspellings_of(key: str) -> str:
    """Return a pattern for the key with one letter added, dropped or changed, or with two swapped."""
    splits = [(re.escape(key[:at]), key[at], key[at + 1 :]) for at in range(len(key))]
    slips = [f"{head}(?:.?|.{re.escape(letter)}){tail}" for head, letter, tail in splits]
    swaps = [f"{head}{tail[0]}{re.escape(letter)}{tail[1:]}" for head, letter, tail in splits if tail]
    return f"^(?!{re.escape(key)}$)(?:{'|'.join([*slips, *swaps, re.escape(key) + '.'])})$"


def editor_schema(with_plugins: bool = False) -> str:
    """Return the JSON Schema that editors use to check a config."""
    schema = config_schema(_EditorSchemaWithPlugins if with_plugins else _EditorSchema)
    schema["additionalProperties"] = False
    if not with_plugins:
        # A plug-in may add a block of any name, so a key is refused only if it is no object, or nearly ours.
        schema["additionalProperties"] = {"type": ["object", "null"], "description": "A plug-in's block."}
        schema["patternProperties"] = {
            _misspellings_of(key): {"not": {}, "errorMessage": f"Did you mean {key}?"}
            for key in schema["properties"]
        }
    return json.dumps({"$schema": _EditorSchema.schema_dialect, **schema}, indent=2) + "\n"
