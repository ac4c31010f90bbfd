"""A tox plugin: an environment for each server, the versions for `lowest`, and one shared folder."""

import re
import tomllib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tox.config.loader.memory import MemoryLoader
from tox.config.sets import ConfigSet
from tox.config.types import Command
from tox.plugin import impl
from tox.session.state import State
from tox.tox_env.info import Info
from tox.tox_env.python.pip.req_file import PythonDeps
from tox.tox_env.python.virtual_env.runner import VirtualEnvRunner
from tox.tox_env.register import ToxEnvRegister

PROJECT = Path(__file__).parent
SERVERS = {f"server-{config.stem}": config.stem for config in sorted(PROJECT.glob("configs/*.json"))}


def lowest_requirements() -> list[str]:
    """Return the project's dependencies and extras, each pinned to the lowest version that it allows."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return [re.sub(">=|~=", "==", requirement) for group in groups for requirement in group]


@impl
def tox_extend_envs() -> list[str]:
    return list(SERVERS)


@impl
def tox_add_core_config(core_conf: ConfigSet, state: State) -> None:
    lowest = PythonDeps("\n".join(lowest_requirements()), PROJECT)
    state.conf.memory_seed_loaders["lowest"].append(MemoryLoader(deps=lowest))
    for environment, server in SERVERS.items():
        state.conf.memory_seed_loaders[environment].append(
            MemoryLoader(
                description=f"validate and start the {server} server",
                commands=[Command(["python", "build_all.py", server])],
            )
        )


@impl
def tox_register_tox_env(register: ToxEnvRegister) -> None:
    register.add_run_env(SharedRunner)


class SharedRunner(VirtualEnvRunner):
    """A runner whose environments can share a folder. tox's own empties one that another has used."""

    @staticmethod
    def id() -> str:
        return "shared"

    @property
    def cache(self) -> Info:
        return _NamelessInfo(self.env_dir)


class _NamelessInfo(Info):
    """tox's record of what a folder holds, without the name of the environment that made it."""

    def compare(
        self, value: Any, section: str, sub_section: str | None = None
    ) -> AbstractContextManager[tuple[bool, Any]]:
        nameless = {**value, "name": "shared"} if section == "ToxEnv" else value
        return super().compare(nameless, section, sub_section)
