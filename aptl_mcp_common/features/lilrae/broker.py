"""Kali as a target behind the lab's broker, which records every SSH channel."""

from dataclasses import dataclass, fields
from typing import ClassVar

from pydantic import PrivateAttr

from aptl_mcp_common.channels.base import Target, Transport
from aptl_mcp_common.channels.ssh.target import SSHTarget, ssh_target_of
from aptl_mcp_common.channels.targets import SSHChannel
from aptl_mcp_common.config.containers import Container

from .runs import Runs


@dataclass(frozen=True, kw_only=True)
class BrokerTarget(SSHTarget):
    """An account on Kali, whose SSH port belongs to the broker's sidecar container."""

    runs: Runs
    sidecar: str | None
    """The sidecar's name in the config. The run's own name for it outranks this."""
    has_lasting_host_key: ClassVar[bool] = False

    def transport(self) -> Transport:
        from .transport import BrokerTransport  # as for `SSHTarget`

        return BrokerTransport(self, self.runs, self.sidecar)


class BrokerChannel(SSHChannel):
    """SSH to a container whose target is a `BrokerTarget`. No config names it: the lab puts it in."""

    _runs: Runs = PrivateAttr()
    _sidecar: str | None = PrivateAttr()

    def target(self, container: Container) -> Target:
        login = ssh_target_of(container)
        values = {field.name: getattr(login, field.name) for field in fields(login)}
        return BrokerTarget(**values, runs=self._runs, sidecar=self._sidecar)


def brokered(container: Container, runs: Runs) -> Container:
    """Return the container as it is reached through the broker."""
    channel = BrokerChannel(type="ssh")
    channel._runs, channel._sidecar = runs, container.capture_container_name
    # The transport harvests every channel, so the shell tools must not harvest too.
    return container.model_copy(update={"channel": channel, "capture_container_name": None})
