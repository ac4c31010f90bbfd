"""The target of the exec transport: a container, and the local program that reaches it."""

import os
from dataclasses import KW_ONLY, dataclass

from ...config.containers import Container, ExecProgram, ShellName
from ...config.engines import ENGINE_VARIABLES
from ...redaction.secrets import Secrets
from ..base import Transport

_DEFAULT_USER = "(default)"


@dataclass(frozen=True)
class ExecTarget:
    """An account in a container that is reached with the `exec` command of a local program."""

    program: ExecProgram
    host: str
    """The name of the container, or with kubectl that of the pod."""
    _: KW_ONLY
    exec_user: str | None = None
    """The account to run as, if not the container's own."""
    namespace: str | None = None
    pod_container: str | None = None
    shell: ShellName = "bash"
    encoding: str = "utf-8"
    columns: int = 200
    rows: int = 50

    @property
    def user(self) -> str:
        return self.exec_user or _DEFAULT_USER

    @property
    def address(self) -> str:
        """`PROGRAM://NAME`, followed by `.NAMESPACE` and `/CONTAINER` if they are given."""
        namespace = f".{self.namespace}" if self.namespace else ""
        container = f"/{self.pod_container}" if self.pod_container else ""
        return f"{self.program}://{self.host}{namespace}{container}"

    @property
    def route(self) -> str:
        return " ".join(os.environ.get(name, "") for name in ENGINE_VARIABLES[self.program])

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

        return ExecTransport(self)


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
