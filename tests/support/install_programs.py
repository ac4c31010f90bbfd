"""Installs the packages in the table of programs.py into the cache. It needs no root.

A package that cannot be installed is reported and left out, and the tests that need it then skip.
"""

import asyncio
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler
from filelock import FileLock

from .outside import SHARED
from .programs import CACHE, PACKAGES, in_cache, on_system

DOWNLOADS = CACHE / ".downloads"
TIMEOUT_SECONDS = 600


def is_wanted(package):
    if package.needs_outside_data and not SHARED.exists():
        return False
    if package.npm or package.unpacked or "=" in package.conda:
        return True
    return bool(package.conda) and not all(map(on_system, package.programs.split()))


def receipt_of(package):
    """Return the file that says what was installed. It is written last, so a partial folder has none."""
    return package.folder / ".installed"


def is_installed(package):
    if package.pip and "==" not in package.pip:
        return False  # there may be a newer release
    receipt = receipt_of(package)
    return receipt.exists() and receipt.read_text() == package.download


async def install_from_conda(package, gateway):
    records = await rattler.solve(
        ["conda-forge"],
        package.conda.split(),
        gateway=gateway,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, package.folder, cache_dir=DOWNLOADS / "packages", show_progress=False)
    if package.pip:
        python = [package.folder / "bin/python", "-I"]  # -I hides the packages of the user's own Python
        await run(
            *python, "-m", "pip", "install", "-q", "--cache-dir", DOWNLOADS / "pip", *package.pip.split()
        )


async def install_from_npm(package):
    if not (npm := in_cache("npm")):
        raise RuntimeError("it needs node, which is not installed")
    options = ["--prefix", package.folder, "--cache", DOWNLOADS / "npm", "--no-audit", "--ignore-scripts"]
    await run(
        *[npm, "install", *options, "--loglevel=error", "--fetch-retries=1", *package.npm.split()],
        env={**os.environ, "PATH": f"{Path(npm).parent}{os.pathsep}{os.environ['PATH']}"},
    )


async def unpack_from_debian(package):
    """Download packages and the libraries that this machine lacks, with package lists of our own."""
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian":
        raise RuntimeError("it is downloaded only on Debian; install it with your own package manager")
    release = system["VERSION_CODENAME"]
    targets = await run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    mirror = dict(line.split() for line in targets.splitlines())[release]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("lists/partial", "cache/archives/partial"):
            (folder / part).mkdir(parents=True)
        sources = folder / "sources.list"
        suites = [release, f"{release}-backports"] if package.from_backports else [release]
        sources.write_text("".join(f"deb {mirror} {suite} main\n" for suite in suites))
        settings = {
            "Dir::Etc::sourcelist": sources,
            "Dir::Etc::sourceparts": "-",
            "Dir::State::lists": folder / "lists",
            "Dir::Cache": folder / "cache",
            "Debug::NoLocking": 1,
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        await run(*apt, "update")
        options = ["--download-only", "--reinstall", "--no-install-recommends", "-t", suites[-1]]
        await run(*apt, "install", *options, *package.unpacked.split())
        for archive in folder.glob("cache/archives/*.deb"):
            await run("dpkg", "--extract", archive, package.folder)


async def run(*command, env=None):
    """Run a program and return its output. Raise `RuntimeError` with its complaint if it fails."""
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        output, errors = await process.communicate()
    except asyncio.CancelledError:
        process.kill()
        raise
    if process.returncode:
        raise RuntimeError(errors.decode(errors="replace"))
    return output.decode()


async def install(package, gateway):
    shutil.rmtree(package.folder, ignore_errors=True)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            if package.conda:
                await install_from_conda(package, gateway)
            else:
                await (install_from_npm(package) if package.npm else unpack_from_debian(package))
    except Exception as error:  # rattler's errors share no base class
        shutil.rmtree(package.folder, ignore_errors=True)
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        print(f"Could not install {package.name}, so tests that need it may skip: {reason}", flush=True)
    else:
        receipt_of(package).write_text(package.download)


async def install_missing():
    missing = [package for package in PACKAGES if is_wanted(package) and not is_installed(package)]
    if missing:
        print(f"Installing into {CACHE}:", ", ".join(package.name for package in missing), flush=True)
    gateway = rattler.Gateway(cache_dir=DOWNLOADS / "repodata")
    await asyncio.gather(*(install(package, gateway) for package in missing if package.conda))
    # npm itself comes from conda-forge, so its packages come second.
    await asyncio.gather(*(install(package, gateway) for package in missing if not package.conda))


def main():
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        with FileLock(CACHE / ".lock"):
            asyncio.run(install_missing())
    except OSError as error:
        print(f"Could not use {CACHE}; set APTL_TEST_TOOLS to another folder: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
