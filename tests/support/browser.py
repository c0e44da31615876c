"""Finds Chromium, or fetches it into a cache. That needs no root and changes no system package."""

import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from rag_opensearch.settings import cache_folder

NAMES = [
    "chromium",
    "google-chrome",
    "chromium-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
]
PACKAGES = ["chromium-headless-shell", "chromium-common", "fonts-dejavu-core"]
FONTS = """<fontconfig>
  <include ignore_missing="yes">/etc/fonts/fonts.conf</include>
  <dir prefix="relative">usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>"""
LAUNCHER = """#!/bin/sh
cd "$(dirname "$0")"
export LD_LIBRARY_PATH="{libraries}" FONTCONFIG_FILE="$PWD/fonts.conf"
exec usr/lib/chromium/chromium-headless-shell "$@"
"""


def installed():
    return next(filter(None, map(shutil.which, NAMES)), None)


def fetched():
    """The program's path, or None for Playwright's own build, which Playwright finds."""
    if sys.platform != "linux" or platform.freedesktop_os_release()["ID"] != "debian":
        command = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
        subprocess.run(command, check=True)
        return None
    root = cache_folder() / "chromium"
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / "lock"):
        if not (root / "run").exists():
            unpack_debians(root)
            write_launcher(root)
    return root / "run"


def unpack_debians(root):
    """Unlike Playwright's build, it comes with the libraries and fonts that this machine lacks."""
    with tempfile.TemporaryDirectory() as work:
        for name in ("lists", "archives"):
            Path(work, name, "partial").mkdir(parents=True)
        own = [f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}", "Debug::NoLocking=1"]
        apt = ["apt-get", "-qq", *(f"-o{option}" for option in own)]
        subprocess.run([*apt, "update"], check=True)
        wanted = ["--download-only", "--reinstall", "--no-install-recommends", *PACKAGES]
        subprocess.run([*apt, "install", *wanted], check=True)
        for package in Path(work, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)


def write_launcher(root):
    folders = {library.parent.relative_to(root) for library in root.glob("**/lib*.so*")}
    libraries = ":".join(f"$PWD/{folder}" for folder in sorted(folders))
    (root / "fonts.conf").write_text(FONTS)
    draft = root / "run.draft"
    draft.write_text(LAUNCHER.format(libraries=libraries))
    draft.chmod(0o755)
    draft.rename(root / "run")
