"""Real OpenSearch on loopback. It comes without plugins, so nginx adds TLS and Basic auth."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import trustme

from .account import AS_ACCOUNT, IS_ROOT, folder_for_account, give_to_account, linked_copy
from .outside import program

USERNAME, PASSWORD = "analyst", "indexer-canary"

_NGINX = """
{user} daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
  scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.pem;
    auth_basic indexer; auth_basic_user_file users;
    location / {{ proxy_pass {upstream}; proxy_buffering off; }}
  }}
}}
"""


@dataclass
class Indexer:
    """A running OpenSearch, and what a client needs to reach it through nginx."""

    url: str
    ca_file: Path
    admin: httpx.Client
    """A client that bypasses nginx, for loading data."""

    @property
    def variables(self):
        return {
            "WAZUH_INDEXER_URL": self.url,
            "WAZUH_INDEXER_CA_CERT": str(self.ca_file),
            "INDEXER_USERNAME": USERNAME,
            "INDEXER_PASSWORD": PASSWORD,
        }

    def add(self, index, documents):
        """Index `documents`, a dict from each _id to its source."""
        lines = [part for key, one in documents.items() for part in ({"index": {"_id": key}}, one)]
        answer = self.admin.post(
            f"/{index}/_bulk?refresh=true",
            content="".join(json.dumps(line) + "\n" for line in lines),
            headers={"Content-Type": "application/x-ndjson"},
        )
        assert answer.json()["errors"] is False, answer.text[:2000]


@contextmanager
def opensearch():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="opensearch-")))
        upstream = _start_opensearch(stack, folder)
        admin = stack.enter_context(httpx.Client(base_url=upstream, trust_env=False, timeout=60))
        admin.get("/_cluster/health?wait_for_status=yellow").raise_for_status()
        yield Indexer(_start_nginx(stack, folder, upstream), folder / "ca.pem", admin)


def _start_opensearch(stack, folder):
    # OpenSearch writes into its own folder, so each run gets a copy.
    installed = Path(program("opensearch")).resolve().parents[1]
    home = linked_copy(installed, folder / "opensearch")
    shutil.rmtree(home / "logs", ignore_errors=True)  # its files are hard links into the cache
    libraries = folder_for_account(installed.parents[1] / "lib", folder / "lib")
    writable = [home / name for name in ("plugins", "data", "logs", "tmp", "settings")]
    shutil.copytree(home / "config", home / "settings")
    (home / "settings/opensearch.yml").write_text(
        "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: 0\ntransport.port: 0\n"
        "node.portsfile: true\ncluster.routing.allocation.disk.threshold_enabled: false\n"
    )
    folder.chmod(0o755)
    for path in writable:
        path.mkdir(exist_ok=True)
        give_to_account(path)
    environment = {
        "PATH": os.defpath,
        "OPENSEARCH_JAVA_HOME": libraries / "jvm",
        "OPENSEARCH_PATH_CONF": home / "settings",
        "OPENSEARCH_TMPDIR": home / "tmp",
        "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
    }
    ports = home / "logs/http.ports"
    _run(stack, [home / "bin/opensearch"], folder, ports.exists, env=environment, **AS_ACCOUNT)
    return f"http://{ports.read_text().split()[0]}"


def _start_nginx(stack, folder, upstream):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "users").write_text(f"{USERNAME}:{{PLAIN}}{PASSWORD}\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    user = "user nobody nogroup;" if IS_ROOT else ""
    (folder / "nginx.conf").write_text(_NGINX.format(user=user, port=port, upstream=upstream))
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    _run(stack, command, folder, (folder / "nginx.pid").exists)
    return f"https://127.0.0.1:{port}"


def _run(stack, command, folder, is_ready, **options):
    log = folder / f"{Path(command[0]).name}.out"
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    stack.enter_context(process)
    stack.callback(process.kill)
    while not is_ready():
        assert process.poll() is None, log.read_text()[-4000:]
        time.sleep(0.1)
