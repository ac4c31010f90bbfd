"""Installs the packages in the table of programs.py into the cache. It needs no root.

A package that cannot be installed is reported and left out, and the tests that need it then skip.
"""

import asyncio
import os
import shutil
import subprocess
import sys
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
    if package.npm or "=" in package.conda:
        return True
    return bool(package.conda) and not all(map(on_system, package.programs.split()))


def receipt_of(package):
    """Return the file that says what was installed. It is written last, so a partial folder has none."""
    return package.folder / ".installed"


def is_installed(package):
    receipt = receipt_of(package)
    return receipt.exists() and receipt.read_text() == (package.conda or package.npm)


async def install_from_conda(package, gateway):
    records = await rattler.solve(
        ["conda-forge"],
        package.conda.split(),
        gateway=gateway,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, package.folder, cache_dir=DOWNLOADS / "packages", show_progress=False)


async def install_from_npm(package):
    if not (npm := in_cache("npm")):
        raise RuntimeError("it needs node, which is not installed")
    options = ["--prefix", package.folder, "--cache", DOWNLOADS / "npm", "--no-audit", "--ignore-scripts"]
    process = await asyncio.create_subprocess_exec(
        *[npm, "install", *options, "--loglevel=error", "--fetch-retries=1", *package.npm.split()],
        env={**os.environ, "PATH": f"{Path(npm).parent}{os.pathsep}{os.environ['PATH']}"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    try:
        _, errors = await process.communicate()
    except asyncio.CancelledError:
        process.kill()
        raise
    if process.returncode:
        raise RuntimeError(errors.decode(errors="replace"))


async def install(package, gateway):
    shutil.rmtree(package.folder, ignore_errors=True)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await (install_from_conda(package, gateway) if package.conda else install_from_npm(package))
    except Exception as error:  # rattler's errors share no base class
        shutil.rmtree(package.folder, ignore_errors=True)
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        print(f"Could not install {package.name}, so tests that need it may skip: {reason}", flush=True)
    else:
        receipt_of(package).write_text(package.conda or package.npm)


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
