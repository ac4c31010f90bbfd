"""Kali as a target behind the lab's broker, which records every SSH channel."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from pydantic import PrivateAttr

from aptl_mcp_common.channels.base import Target, Transport
from aptl_mcp_common.channels.ssh.target import SSHTarget, ssh_target_of
from aptl_mcp_common.channels.targets import target_of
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


class BrokeredContainer(Container):
    """A container whose target is a `BrokerTarget`."""

    _runs: Runs = PrivateAttr()
    _sidecar: str | None = PrivateAttr()

    @classmethod
    def of(cls, keys: dict[str, Any], runs: Runs) -> "BrokeredContainer":
        """Make one from the values of a valid container."""
        # The transport harvests every channel, so the shell tools must not harvest too.
        sidecar = keys.pop("capture_container_name")
        container = cls.model_construct(**keys)
        container._runs, container._sidecar = runs, sidecar
        return container


@target_of.register
def _broker_target_of(container: BrokeredContainer) -> Target:
    container.require_variables()
    login = ssh_target_of(container)
    values = {field.name: getattr(login, field.name) for field in fields(login)}
    return BrokerTarget(**values, runs=container._runs, sidecar=container._sidecar)
