"""The variables with which docker, podman and kubectl choose their daemon or cluster."""

import os
from collections.abc import Iterator, Mapping

from ..errors import Problem
from .containers import Container

ENGINE_VARIABLES = {
    "docker": ("DOCKER_HOST", "DOCKER_CONTEXT"),
    "podman": ("CONTAINER_HOST", "CONTAINER_CONNECTION"),
    "kubectl": ("KUBECONFIG",),
}


def unseen_engines(
    label: str, containers: Mapping[str, Container], values: Mapping[str, str]
) -> Iterator[Problem]:
    """Yield a problem for each such variable that the program would not see, as it would go elsewhere."""
    for name, container in containers.items():
        for variable in ENGINE_VARIABLES.get(container.exec or "", ()) if container.enabled else ():
            if values.get(variable, "") not in ("", os.environ.get(variable)):
                fault = (
                    f"{variable} is set in a file or for one caller, where {container.exec} does not see it. "
                    f"Set it in the server's own environment, as with `export {variable}=...`, or remove it."
                )
                yield Problem(label, fault, f"containers.{name}.exec")
