"""Stand-ins for `docker exec` and `kubectl exec`, which run their command in a real podman container.

Run it as `exec_standin.py PODMAN docker|kubectl exec ...`. The flags, checks, messages and exit codes follow
docker/cli (container/exec.go, hijack.go), moby's daemon, and kubectl (cmd/exec/exec.go).

The container `lab` is running, `stopped` and `paused` are as their names say, and no other exists. For
kubectl they are pods in the namespace `class`, with the containers `main` and `sidecar`.
"""

import argparse
import json
import os
import subprocess
import sys


def docker(podman, arguments):
    parser = _parser()
    parser.add_argument("-u", "--user")
    parser.add_argument("--detach-keys")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args(arguments)
    if given.name not in ("lab", "stopped", "paused"):
        sys.exit(f"Error response from daemon: No such container: {given.name}")
    if given.tty and given.stdin and not sys.stdin.isatty():
        sys.exit("the input device is not a TTY")
    if given.name != "lab":
        state = "is paused, unpause the container before exec" if given.name == "paused" else "is not running"
        sys.exit(f"Error response from daemon: container 4f2a9c {state}")
    # Only a terminal has detach keys, and an empty value means the default ones.
    keys = (given.detach_keys or "ctrl-p,ctrl-q") if given.tty else ""
    flags = [f"--detach-keys={keys}", *([f"--user={given.user}"] if given.user else [])]
    os.execv(podman, _podman_exec(podman, given, flags, given.command))


def kubectl(podman, arguments):
    if "--" not in arguments:
        sys.exit("error: exec [POD] [COMMAND] is not supported anymore. Use exec [POD] -- [COMMAND] instead")
    parser, dashes = _parser(), arguments.index("--")
    parser.add_argument("-n", "--namespace", default="default")
    parser.add_argument("-c", "--container")
    given = parser.parse_args(arguments[:dashes])
    if given.namespace != "class" or given.name not in ("lab", "stopped"):
        sys.exit(f'Error from server (NotFound): pods "{given.name}" not found')
    if given.name == "stopped":
        sys.exit("error: cannot exec into a container in a completed pod; current phase is Succeeded")
    if not given.container:
        print('Defaulted container "main" out of: main, sidecar', file=sys.stderr, flush=True)
    elif given.container not in ("main", "sidecar"):
        sys.exit(f"Error from server (BadRequest): container {given.container} is not valid for pod lab")
    if given.tty and not sys.stdin.isatty():
        print("Unable to use a TTY - input is not a terminal or the right kind of file", file=sys.stderr)
        given.tty = False
    if code := subprocess.call(_podman_exec(podman, given, ["--detach-keys="], arguments[dashes + 1 :])):
        print(f"command terminated with exit code {code}", file=sys.stderr)
    sys.exit(code)


def _parser():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("verb", choices=["exec"])
    parser.add_argument("-i", dest="stdin", action="store_true")
    parser.add_argument("-t", "--tty", action="store_true")
    parser.add_argument("name")
    return parser


def _podman_exec(podman, given, flags, command):
    return [podman, "exec", *["-i"] * given.stdin, *["-t"] * given.tty, *flags, "lab", *command]


if __name__ == "__main__":
    real, name, *rest = sys.argv[1:]
    if log := os.environ.get("STANDIN_LOG"):
        with open(log, "a") as file:  # noqa: PTH123
            print(json.dumps(rest), file=file)
    {"docker": docker, "kubectl": kubectl}[name](real, rest)
