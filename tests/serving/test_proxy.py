"""The docs' nginx block, in a real nginx."""

import os
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import trustme

from support.jobs import eventually
from support.outside import program
from support.pages import examples
from support.shared_lab import IDLE_API, bearer, shared_lab
from support.sshd import free_port

FOLDERS = "".join(f"{one}_temp_path temp;" for one in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
USER = "" if os.geteuid() else "user root root;"  # its default group is not on Debian


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


async def test_the_documented_proxy_passes_on_the_host_and_the_token(tmp_path):
    nginx, port = program("nginx"), free_port()
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "chain.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")

    with shared_lab(tmp_path, [IDLE_API], "--allow-host", "lab.example") as lab:
        (block,) = examples("shared-lab.md", "nginx")
        block = block.replace("127.0.0.1:8000", urlsplit(lab.url).netloc)
        block = block.replace("listen 443", f"listen 127.0.0.1:{port}")
        (tmp_path / "nginx.conf").write_text(
            f"{USER} daemon off; master_process off; pid pid; events {{}}"
            f"http {{ access_log off; {FOLDERS} {block} }}"
        )
        with subprocess.Popen(
            [nginx, "-p", tmp_path, "-c", tmp_path / "nginx.conf", "-e", "stderr"]
        ) as proxy:
            try:
                await eventually(lambda: is_listening(port) or proxy.poll() is not None)
                lab.url = f"https://127.0.0.1:{port}/mcp"
                statuses = [
                    lab.post({"host": host, **token}, verify=trusting).status_code
                    for host, token in [
                        ("lab.example", bearer()),
                        ("lab.example", {}),
                        ("other.example", bearer()),
                    ]
                ]
            finally:
                proxy.terminate()

    assert statuses == [200, 401, 421]
