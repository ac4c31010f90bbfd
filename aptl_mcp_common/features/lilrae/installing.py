"""Puts our servers in place of a project's own, and takes them out again.

Every part of the lab starts a server as `node mcp/mcp-NAME/build/index.js`, so that file becomes a launcher.
The build script is replaced too, as each `aptl lab start` would otherwise build the lab's own over it.
The lab's files wait in `mcp/.aptl-mcp/original`, and every step can be repeated after a crash.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Literal

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.writing import replace_file

from .project import ENTRY_POINT, Project

Owner = Literal["aptl-mcp", "LilRAE", "not built"]

_SIGNATURE = b"Written by `aptl-mcp lilrae install`"
_HAD_NO_BUILD = "had-no-build-folder"


def owner_of(path: Path) -> Owner:
    """Return whose a server's entry point, or the build script, is."""
    try:
        with path.open("rb") as file:
            return "aptl-mcp" if _SIGNATURE in file.read(200) else "LilRAE"
    except FileNotFoundError:
        return "LilRAE" if path.is_symlink() else "not built"
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def installed_python(project: Project) -> str | None:
    """Return the Python that the launchers start, if they are installed."""
    with suppress(OSError, ValueError):
        return (_home(project) / "python").read_text(encoding="utf-8")
    return None


def install(project: Project) -> None:
    """Put the launchers in place. Raise `ConfigError`, and leave the lab's own, if that cannot be done."""
    launcher = _template("launcher.js").replace("PYTHON", json.dumps(sys.executable), 1)
    was_installed = _home(project).exists()
    try:
        with _as_config_error("install"):
            _home(project).mkdir(exist_ok=True)
            _write(_home(project) / "launcher.js", launcher, 0o644)
            _write(_home(project) / "python", sys.executable, 0o644)
            _take_over(project, project.build_script, _template("build.sh"))
            for server in project.servers:
                entry_point = server / ENTRY_POINT
                if not entry_point.parent.exists():
                    _note_of_missing_build(project, server).parent.mkdir(parents=True, exist_ok=True)
                    _note_of_missing_build(project, server).touch()
                    entry_point.parent.mkdir()
                _take_over(project, entry_point, launcher)
    except ConfigError:
        if not was_installed:
            with suppress(ConfigError):
                uninstall(project)
        raise


def uninstall(project: Project) -> bool:
    """Put the lab's own files back, and return whether anything of ours was there.

    A file that the lab has written since, as an upgrade does, is newer than the one that we kept, and stays.
    """
    servers = sorted(project.folder.glob("mcp/mcp-*/"))  # with any that has lost its config since
    entry_points = [server / ENTRY_POINT for server in servers]
    ours = [path for path in (project.build_script, *entry_points) if owner_of(path) == "aptl-mcp"]
    if project.build_script in ours and not os.path.lexists(_original(project, project.build_script)):
        raise ConfigError(
            f"The lab's own build script is no longer in {_home(project)}. Restore it with "
            f"`aptl lab init --force {project.folder}` or from version control, and uninstall again."
        )
    was_installed = bool(ours) or _home(project).exists()
    with _as_config_error("uninstall"):
        for path in (*entry_points, project.build_script):
            if owner_of(path) != "LilRAE":
                _give_back(project, path)
        for server in servers:
            if _note_of_missing_build(project, server).exists():
                with suppress(OSError):  # it stays if anything has been built in it since
                    (server / ENTRY_POINT).parent.rmdir()
        if _home(project).exists():
            shutil.rmtree(_home(project))
    return was_installed


def _take_over(project: Project, path: Path, text: str) -> None:
    if owner_of(path) == "LilRAE":
        original = _original(project, path)
        original.parent.mkdir(parents=True, exist_ok=True)
        original.unlink(missing_ok=True)
        shutil.copy2(path, original, follow_symlinks=False)
    _write(path, text, 0o755)


def _give_back(project: Project, path: Path) -> None:
    if os.path.lexists(original := _original(project, path)):
        path.parent.mkdir(exist_ok=True)
        original.replace(path)
    else:
        path.unlink(missing_ok=True)


def _write(path: Path, text: str, mode: int) -> None:
    replace_file(path, text)
    path.chmod(mode)


def _home(project: Project) -> Path:
    return project.folder / "mcp/.aptl-mcp"


def _original(project: Project, path: Path) -> Path:
    return _home(project) / "original" / path.relative_to(project.folder / "mcp")


def _note_of_missing_build(project: Project, server: Path) -> Path:
    return _original(project, server / _HAD_NO_BUILD)


def _template(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@contextmanager
def _as_config_error(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot {action}: {error.filename}: {error.strerror}.") from None
