"""The target of the exec transport: an account in a container, and its shell."""

import os
from dataclasses import dataclass

from ...config.containers import ENGINE_VARIABLES, Container, ExecProgram, ShellName
from ...redaction.secrets import Secrets
from ..base import Transport
from .programs import ExecLogin

_DEFAULT_USER = "(default)"


@dataclass(frozen=True, kw_only=True)
class ExecTarget(ExecLogin):
    """An account in a container, and the shell that runs its commands."""

    shell: ShellName = "bash"
    encoding: str = "utf-8"
    columns: int = 200
    rows: int = 50

    @property
    def user(self) -> str:
        return self.exec_user or _DEFAULT_USER

    @property
    def route(self) -> str:
        return " ".join(os.environ.get(name, "") for name in ENGINE_VARIABLES.get(self.program, ()))

    @property
    def secrets(self) -> Secrets:
        """There are none: the local program has its own credentials."""
        return Secrets()

    def describe(self) -> dict[str, str | int]:
        keys = {
            "exec": self.program,
            "container_name": self.host,
            "namespace": self.namespace,
            "pod_container": self.pod_container,
            "user": self.user,
        }
        return {key: value for key, value in keys.items() if value}

    def transport(self) -> Transport:
        from .transport import ExecTransport  # listing tools does not need it

        return ExecTransport(self, login=self)


def exec_target_of(container: Container, program: ExecProgram) -> ExecTarget:
    return ExecTarget(
        program,
        container.container_name,
        exec_user=None if program == "kubectl" else container.exec_user or container.ssh_user or None,
        namespace=container.namespace,
        pod_container=container.pod_container,
        shell=container.shell,
        encoding=container.encoding,
        columns=container.terminal_columns,
        rows=container.terminal_rows,
    )
