"""The configs that come with the package, and their JSON Schema."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# The folder is inside the package when it is installed, and beside the package in a checkout.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.with_name("configs")


def shipped_configs() -> dict[str, Path]:
    """Return the path of each shipped config, by the name of its server."""
    return {path.stem: path for path in sorted(_FOLDER.glob("*.json"))}


def schema_path() -> Path:
    return _FOLDER / "schema" / "config.json"
