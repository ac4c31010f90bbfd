"""The exec transport: programs run through `docker exec`, `podman exec` or `kubectl exec`, with no sshd.

Each exec starts the same small loop in the container (`scripts`), which then gets its commands on stdin.
A `Client` is our end of one such loop, and the transport keeps idle ones for the next command.
"""
