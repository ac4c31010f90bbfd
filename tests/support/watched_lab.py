"""A small lab that real Suricata watches, in a network namespace of its own.

The namespace has no interface but loopback, so Suricata sees nothing except this lab's traffic, and nothing
can leave it. Run as a module, this starts Suricata, a web server and sshd there. It then runs `aptl-mcp
serve` for that sshd, whose stdio is how a test reaches in.
"""

import json
import os
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from .account import IS_ROOT
from .outside import program
from .programs import CACHE
from .sshd import ssh_server

RED, WEB = "192.0.2.10", "192.0.2.20"
PORT = 8080

_SETTINGS = """%YAML 1.1
---
vars: {address-groups: {HOME_NET: "[192.0.2.0/24]"}}
outputs: [{eve-log: {enabled: yes, filetype: regular, filename: eve.json, types: [alert, http]}}]
af-packet: [{interface: lo, threads: 1, cluster-id: 77, cluster-type: cluster_flow}]
stream: {checksum-validation: no}
app-layer: {protocols: {http: {enabled: yes}}}
unix-command: {enabled: no}
classification-file: /dev/null
reference-config-file: /dev/null
threshold-file: /dev/null
"""


def watched_lab(folder, rules, *flags):
    """Return how an MCP client starts the lab. `flags` go to `serve`, and `folder` gets `eve.json`."""
    for name in ("suricata", "ip", "curl", "sshd"):
        program(name)
    enter = [program("unshare"), "--net", *([] if IS_ROOT else ["--map-current-user", "--keep-caps"])]
    if subprocess.run([*enter, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespaces: `unshare --user --net true` must work")
    folder.mkdir()
    (folder / "lab.rules").write_text("".join(f"{rule}\n" for rule in rules))
    variables = {"PYTHONPATH": str(Path(__file__).parents[1]), "APTL_TEST_TOOLS": str(CACHE)}
    return StdioServerParameters(
        command=enter[0],
        args=[*enter[1:], sys.executable, "-m", __name__, *map(str, (folder, *flags))],
        env={**os.environ, **variables},
    )


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def _set_up_addresses():
    in_use = subprocess.run([program("ip"), "-oneline", "address"], capture_output=True, check=True).stdout
    assert not in_use, "This must run in a new network namespace, where no interface has an address."
    commands = [
        "link set lo up",
        f"address add {RED} dev lo",
        f"address add {WEB} dev lo",
        # Otherwise, a connection to the web server would come from the web server's own address.
        f"route replace local {WEB} dev lo src {RED} table local",
    ]
    subprocess.run([program("ip"), "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


@contextmanager
def _suricata(folder):
    path = Path(program("suricata"))
    multiarch = sysconfig.get_config_var("MULTIARCH")
    libraries = f"{path.parents[1]}/lib/{multiarch}:{path.parents[2]}/lib/{multiarch}"
    (folder / "suricata.yaml").write_text(_SETTINGS)
    options = ["-c", "suricata.yaml", "-S", "lab.rules", "-l", ".", "--af-packet=lo", "--runmode=single"]
    command = [program("setpriv"), "--pdeathsig=KILL", path, *options, "-k", "none", "--init-errors-fatal"]
    log = folder / "suricata.out"
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=folder, env={"LD_LIBRARY_PATH": libraries}, **streams)
    try:
        while "Engine started" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        process.kill()  # it writes each event at once, and takes seconds to stop by itself
        process.wait()


def _main(folder, flags):
    _set_up_addresses()
    with ThreadingHTTPServer((WEB, PORT), _Page) as web, ssh_server() as box, _suricata(folder):
        threading.Thread(target=web.serve_forever, daemon=True).start()
        config = {"server": {"name": "red", "toolPrefix": "kali"}, "containers": {"kali": box.container()}}
        (folder / "red.json").write_text(json.dumps(config))
        serve = [sys.executable, "-m", "aptl_mcp_common", "serve", folder / "red.json", *flags]
        return subprocess.run(serve).returncode


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1]), sys.argv[2:]))
