"""Build the plugins, install them in a node, and store the node's link to the service.

There are two: the one that answers, and the one that checks the node's password. Each is built
once for each state of its sources.
"""

import base64
import hashlib
import json
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from rag_opensearch.errors import InputError, LocalNodeError
from rag_opensearch.local.folders import (
    default_folders,
    exclusively,
    make_folder,
    make_read_only_to_others,
    staging,
    write_private,
)
from rag_opensearch.local.install import (
    DEFAULT_VERSION,
    RELEASES,
    Installation,
    ensure_installed,
    run_step,
)
from rag_opensearch.types import Notify

_PACKAGE: Final = Path(__file__).parents[1]
# A wheel has the folder inside the package; a checkout has it beside the package.
SOURCES: Final = (_PACKAGE if (_PACKAGE / "plugin").is_dir() else _PACKAGE.parent) / "plugin"
KEYSTORE: Final = "opensearch.keystore"
SECRET_SETTING: Final = "rag.service.secret"
_SHARED_FOLDERS: Final = ("bin", "lib", "modules")
# Nothing else may pass: a version goes into paths, Maven's options and the plugin's descriptor.
_VERSION: Final = re.compile(r"([1-9][0-9]?)\.(0|[1-9][0-9]?)\.(?:0|[1-9][0-9]?)")
_OLDEST: Final = (2, 19)


@dataclass(frozen=True)
class PluginLink:
    """The service's base URL, and the secret that it expects of the plugin."""

    url: str
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        # Neither is quoted: a URL may hold a password, and the two may have been swapped.
        if not _is_word(self.url) or not _is_base_url(self.url):
            raise InputError(
                "The service's URL is not valid. Write http(s)://HOST[:PORT][/PATH], with no "
                "user name, password or query."
            )
        if not _is_word(self.secret):
            raise InputError(
                "The plugin's secret travels in an HTTP header, so it must be printable ASCII "
                "without spaces or line breaks. Make one with `openssl rand -hex 32`."
            )


@dataclass(frozen=True)
class StoredLink:
    link: PluginLink
    keystore: bytes = field(repr=False)
    """OpenSearch's keystore with the secret in it. Making one takes a JVM."""


def plugin_zip(version: str = DEFAULT_VERSION, notify: Notify | None = None) -> Path:
    """Return the zip for `opensearch-plugin install`, building it first if need be."""
    notify = notify or (lambda message: None)
    try:
        sources = _read_sources()
        archive = _cached_at(version, sources)
        if not archive.exists():
            make_folder(archive.parent.parent)
            lock = archive.parent.parent / "build.lock"
            with exclusively(lock, notify, "Waiting for another build of the plugin"):
                if not archive.exists():
                    _build(version, sources, archive, notify)
    except OSError as error:
        raise LocalNodeError(
            f"Could not build the plugin: {error}. Check that folder's permissions and free "
            "space, or choose another with RAG_OPENSEARCH_CACHE."
        ) from None
    return archive


def current_zip(version: str) -> Path:
    """Return the path that `plugin_zip` would, without building."""
    return _cached_at(version, _read_sources())


def password_plugin(installation: Installation, notify: Notify) -> Path:
    """Return the password plugin's folder. Building it takes neither Maven nor a download."""
    sources = SOURCES / "src" / "password"
    files = {Path(file.name): file.read_bytes() for file in sorted(sources.iterdir())}
    builds = installation.prefix.parent / "plugin-builds"
    built = builds / f"{installation.release.version}-password-{_digest(files)}"
    if built.exists():
        return built
    make_folder(builds)
    with exclusively(builds / "build.lock", notify, "Waiting for another build of a plugin"):
        if not built.exists():
            with staging(builds) as work:
                homes = installation.java_home, installation.opensearch_home
                run_step(
                    ["sh", sources / "build.sh", *homes, work / "built"],
                    {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C.UTF-8"},
                    work=work,
                    log=builds / "build.log",
                    action="build the plugin that checks the node's password",
                    remedy="Check that the disk is not full",
                )
                (work / "built").rename(built)
    return built


def ensure_home(
    installation: Installation, guard: Path, archive: Path | None, folder: Path, notify: Notify
) -> Path:
    """Make an OpenSearch home in the node's folder: links to the shared programs, and plugins.

    `guard` is the folder of the password's plugin, and `archive` the zip of the one that answers.
    """
    # The links hold the installation's path, so a moved cache needs a new home.
    made_of = os.fsencode(installation.prefix / guard.name) + (
        archive.read_bytes() if archive else b""
    )
    home = folder / f"home-{hashlib.sha256(made_of).hexdigest()[:16]}"
    if home.exists():
        return home
    with staging(folder) as work:
        staged = work / "home"
        # Copied, as OpenSearch may not read a plugin's files outside the home.
        shutil.copytree(installation.opensearch_home / "plugins", staged / "plugins")
        shutil.copytree(guard, staged / "plugins" / "rag-password")
        for name in _SHARED_FOLDERS:
            (staged / name).symlink_to(installation.opensearch_home / name)
        if archive:
            notify("Installing the plugin in the local node")
            command = ["opensearch-plugin", "install", "--batch", archive.as_uri()]
            _run_tool(installation, staged, work, command, "install the plugin")
        make_read_only_to_others(staged)
        staged.rename(home)
    return home


def remove_other_homes(folder: Path, home: Path) -> None:
    for other in folder.glob("home-*"):
        if other != home:
            # Moved first, so that an interruption leaves no half of a home under its name.
            with staging(folder) as work:
                other.rename(work / other.name)


def make_keystore(installation: Installation, secret: str, folder: Path) -> bytes:
    with staging(folder) as work:
        command = ["opensearch-keystore", "add", "--stdin", "--force", SECRET_SETTING]
        home = installation.opensearch_home
        _run_tool(installation, home, work, command, "store the plugin's secret", secret.encode())
        return (work / KEYSTORE).read_bytes()


def read_link(path: Path) -> StoredLink | None:
    try:
        stored = json.loads(path.read_bytes())
        return StoredLink(
            PluginLink(stored["url"], stored["secret"]), base64.b64decode(stored["keystore"])
        )
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, InputError):
        raise LocalNodeError(
            f"{path} is damaged. Delete it, and run `rag-opensearch local start --plugin` again."
        ) from None


def write_link(path: Path, stored: StoredLink | None) -> None:
    if stored is None:
        path.unlink(missing_ok=True)
        return
    keystore = base64.b64encode(stored.keystore).decode()
    write_private(
        path,
        json.dumps({"url": stored.link.url, "secret": stored.link.secret, "keystore": keystore}),
    )


def _read_sources() -> dict[Path, bytes]:
    """Read the files that reach the zip, once, so that what is hashed is what is built."""
    if not (SOURCES / "pom.xml").is_file():
        raise LocalNodeError(
            f"The plugin's sources are missing from {SOURCES}. Install rag-opensearch again."
        )
    files = [SOURCES / "pom.xml", SOURCES / "src/assembly.xml", *SOURCES.glob("src/main/**/*")]
    return {
        file.relative_to(SOURCES): file.read_bytes() for file in sorted(files) if file.is_file()
    }


def _digest(sources: dict[Path, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sources.items():
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]


def _check_version(version: str) -> None:
    if not (parts := _VERSION.fullmatch(version)):
        raise InputError(
            f"{version!r} is not a release of OpenSearch. A plugin fits one exact release, so give "
            f"all three numbers, such as {DEFAULT_VERSION}. `GET _cat/nodes?h=version` shows them."
        )
    if (int(parts[1]), int(parts[2])) < _OLDEST:
        raise InputError(
            f"OpenSearch {version} is too old for rag-opensearch. Upgrade to 2.19 or later."
        )


def _cached_at(version: str, sources: dict[Path, bytes]) -> Path:
    _check_version(version)
    build = f"{version}-{_digest(sources)}"
    return default_folders()[1] / "plugin-builds" / build / f"rag-opensearch-{version}.zip"


def _build(version: str, sources: dict[Path, bytes], archive: Path, notify: Notify) -> None:
    # Any installation has the JDK and Maven, and a node of this version would need its own anyway.
    has_node = any(release.version == version for release in RELEASES)
    tools = version if has_node else DEFAULT_VERSION
    installation = ensure_installed(default_folders()[1], notify, tools)
    notify(f"Building the plugin for OpenSearch {version}")
    builds = archive.parent.parent
    with staging(builds) as work:
        for name, content in sources.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(content)
        maven, environment = installation.maven(work)
        run_step(
            [*maven, *_maven_options(version), "package"],
            environment,
            work=work,
            log=builds / "build.log",
            action=f"build the plugin for OpenSearch {version}",
            remedy=f"Check that {version} is a release that Maven Central has. If so, check the "
            "network, free disk space, ~/.m2/settings.xml and SSL_CERT_FILE, or upgrade "
            "rag-opensearch if the compiler failed",
        )
        finished = work / "finished"
        finished.mkdir()
        (work / "target" / version / archive.name).rename(finished / archive.name)
        # Its folder may be left from a build whose zip was moved away.
        finished.replace(archive.parent)


def _maven_options(version: str) -> list[str]:
    return [
        "--batch-mode",
        "--strict-checksums",
        # Otherwise Maven remembers for a day that a new release was not there yet.
        "--update-snapshots",
        "-Dmaven.test.skip",
        # What a later release deprecates still works in it.
        "-Dmaven.compiler.failOnWarning=false",
        f"-Dopensearch.version={version}",
        *(["-Popensearch-2.19"] if version.startswith("2.") else []),
    ]


def _run_tool(
    installation: Installation,
    home: Path,
    config: Path,
    command: list[str],
    action: str,
    stdin: bytes = b"",
) -> None:
    """Run an OpenSearch tool, maybe as root. `config` must be a folder that no node wrote to."""
    environment = {
        "PATH": os.defpath,
        "LC_ALL": "C.UTF-8",
        "OPENSEARCH_JAVA_HOME": str(installation.java_home),
        "OPENSEARCH_HOME": str(home),
        "OPENSEARCH_PATH_CONF": str(config),
    }
    run_step(
        [home / "bin" / command[0], *command[1:]],
        environment,
        work=config,
        log=config.parent / "tool.log",
        action=action,
        remedy="Check that bash is installed and the disk is not full",
        stdin=stdin,
    )


def _is_word(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[!-~]+", text))


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        located = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return located and parts.scheme in ("http", "https") and not re.search(r"[@?#]", url)
