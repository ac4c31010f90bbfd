"""A stand-in for `kubectl exec`, which runs its command in a real podman container.

Run it as `exec_standin.py PODMAN exec ...`. The flags, checks, messages and exit codes follow kubectl's
source (cmd/exec/exec.go).

The namespace `class` has the pods `lab`, which is running, and `stopped`. Each has the containers `main` and
`sidecar`.
"""

import argparse
import subprocess
import sys


def kubectl(podman, arguments):
    if "--" not in arguments:
        sys.exit("error: exec [POD] [COMMAND] is not supported anymore. Use exec [POD] -- [COMMAND] instead")
    dashes = arguments.index("--")
    given = _parser().parse_args(arguments[:dashes])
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
    flags = [*["-i"] * given.stdin, *["-t"] * given.tty, "--detach-keys="]
    if code := subprocess.call([podman, "exec", *flags, "lab", *arguments[dashes + 1 :]]):
        print(f"command terminated with exit code {code}", file=sys.stderr)
    sys.exit(code)


def _parser():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("verb", choices=["exec"])
    parser.add_argument("-i", dest="stdin", action="store_true")
    parser.add_argument("-t", "--tty", action="store_true")
    parser.add_argument("-n", "--namespace", default="default")
    parser.add_argument("-c", "--container")
    parser.add_argument("name")
    return parser


if __name__ == "__main__":
    kubectl(sys.argv[1], sys.argv[2:])
