"""The table of programs that the tests run, and where to find each one.

This file needs only the standard library. Run as a script, it prints the Debian packages that `.ci/run`
installs: those of the programs that conda-forge does not have.
"""

import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

_CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("APTL_TEST_TOOLS") or _CACHE_HOME / "aptl-mcp-test").absolute()

_NPM_FOLDERS = ["node_modules/.bin", "node_modules/axe-core"]
_CACHE_FOLDERS = ["bin", "sbin", "lib", "libexec", "usr/bin", "usr/sbin", *_NPM_FOLDERS]
_SYSTEM_FOLDERS = [
    "/usr/local/sbin",
    "/usr/sbin",
    "/usr/lib/openssh",
    "/usr/lib/wine",
    f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}",
    "/usr/lib64",
    "/usr/lib",
]


@dataclass(frozen=True)
class Package:
    """Some programs that are installed together, and where they come from."""

    name: str
    """The name of its folder in the cache."""
    programs: str
    """The file names of its programs, separated by spaces, as are the fields below."""
    conda: str = ""
    """With a version, it is always installed, so that everyone tests the same one.

    Without a version, it is installed only where the machine lacks one of the programs.
    """
    pip: str = ""
    """It goes into the Python that `conda` names. Without a version, the newest is installed each time."""
    npm: str = ""
    debian: str = ""
    unpacked: str = ""
    """Debian's packages that are unpacked into the cache, as installing them would start a service."""
    from_backports: bool = False
    needs_outside_data: bool = False
    """Its tests all skip without the outside data, so it is not downloaded then."""

    @property
    def folder(self):
        return CACHE / self.name

    @property
    def download(self):
        """What `tox -e programs` downloads for it, if anything."""
        return " ".join(filter(None, [self.conda, self.pip, self.npm, self.unpacked]))


_CHECKERS = "@modelcontextprotocol/conformance@0.2.0-alpha.12 @modelcontextprotocol/inspector@2.12.0"
_LILRAE, _LILRAE_RELEASE = (
    ("lilrae-latest", "lilrae")
    if os.environ.get("APTL_TEST_LILRAE") == "latest"
    else ("lilrae", "lilrae==8.1.0")
)

PACKAGES = [
    Package("axe-core", "axe.min.js", npm="axe-core@4.14.1"),
    Package("bash", "bash", conda="bash"),
    Package("busybox", "busybox", debian="busybox"),
    Package("checkers", "conformance mcp-inspector", npm=_CHECKERS),
    Package("chromium", "chromium", debian="chromium"),
    Package("curl", "curl", debian="curl"),
    Package("dash", "dash", debian="dash"),  # conda-forge's `dash` is a web framework
    Package("docker", "docker dockerd containerd", unpacked="docker.io containerd runc"),
    Package("dropbear", "dropbear dropbearkey", debian="dropbear-bin"),
    Package("fish", "fish", conda="fish"),
    Package("git", "git", conda="git"),
    Package("helm", "helm", conda="kubernetes-helm=4"),
    Package("iproute2", "ip", debian="iproute2"),
    Package(_LILRAE, "aptl python3.12", conda="python=3.12 pip", pip=_LILRAE_RELEASE),
    Package("nginx", "nginx", conda="nginx=1"),
    Package("node", "node npm", conda="nodejs=22"),  # the conformance suite crashes on Node 20
    Package("nss_wrapper", "libnss_wrapper.so", conda="nss_wrapper=1"),
    # OpenSearch 2.19 cannot start on a later Java.
    Package("opensearch", "opensearch", conda="opensearch=2.19.1 openjdk=21", needs_outside_data=True),
    Package("openssh", "sshd sftp-server ssh ssh-add ssh-agent ssh-keygen", conda="openssh=10"),
    Package("openssl", "openssl", conda="openssl"),
    Package("podman", "podman runc newuidmap", debian="podman runc uidmap"),
    Package("procps", "top", conda="procps-ng"),
    Package("pwsh", "pwsh", conda="powershell=7"),
    Package("suricata", "suricata", unpacked="suricata", from_backports=True, needs_outside_data=True),
    Package("tcsh", "tcsh", conda="tcsh"),
    Package("util-linux", "mount nsenter script setarch setpriv unshare", conda="util-linux"),
    Package("vim", "vim", conda="vim"),
    Package("wine", "wine64 wineserver", debian="wine wine64"),
    Package("zsh", "zsh", conda="zsh=5"),
]


def package_of(program):
    for package in PACKAGES:
        if program in package.programs.split():
            return package
    raise LookupError(f"{program} is not in PACKAGES, in tests/support/programs.py")


def in_cache(program):
    """Return the path of the cache's copy of a program, or None."""
    return _search(program, [package_of(program).folder / folder for folder in _CACHE_FOLDERS])


def on_system(program):
    """Return the path of the machine's own copy of a program, or None."""
    return _search(program, [*os.get_exec_path(), *_SYSTEM_FOLDERS])


def _search(name, folders):
    mode = os.R_OK if name.endswith((".so", ".js")) else os.X_OK
    return shutil.which(name, mode, os.pathsep.join(map(str, folders)))


if __name__ == "__main__":
    print(*(package.debian for package in PACKAGES if package.debian))
