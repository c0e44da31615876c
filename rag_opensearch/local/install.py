"""Install the pinned OpenSearch, its JDK and k-NN, whole or not at all."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local import truststore
from rag_opensearch.local.folders import make_folder
from rag_opensearch.local.locking import exclusively
from rag_opensearch.types import Notify

VERSION: Final = "3.5.0"
OPENSEARCH_SHA256: Final = "e53a821b1dde61e93effdc9db32baa3e9d567d8523c31ef9ec74740aef85f740"
KNN_SHA256: Final = "99fdf3ac9ef95974e276298b83a58532bf21ba13bd5fd96a4b59465b7e613309"
# The last three differ by platform, so they are checked against the channel's index instead.
PACKAGES: Final = (
    f"opensearch=={VERSION}[sha256={OPENSEARCH_SHA256}]",
    "openjdk=21",
    "maven=3.9",
    "ca-certificates",
)
KNN_ARTIFACT: Final = f"org.opensearch.plugin:opensearch-knn:{VERSION}.0:zip"
COPY_GOAL: Final = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"


@dataclass(frozen=True)
class Installation:
    prefix: Path

    @property
    def java_home(self) -> Path:
        return self.prefix / "lib" / "jvm"

    @property
    def opensearch_home(self) -> Path:
        return self.prefix / "libexec" / "opensearch"


def ensure_installed(folder: Path, notify: Notify) -> Installation:
    """The installation under `folder`, which is fetched first if it is not there."""
    make_folder(folder)
    installation = Installation(folder / f"opensearch-{VERSION}")
    if installation.prefix.exists():
        return installation
    with exclusively(folder / "install.lock", notify, "Waiting for another install of OpenSearch"):
        if not installation.prefix.exists():
            notify(f"Installing OpenSearch {VERSION} with k-NN in {folder} (once, about 800 MB)")
            _install(installation.prefix, notify)
    return installation


def _install(prefix: Path, notify: Notify) -> None:
    folder = prefix.parent
    for abandoned in folder.glob("unfinished-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    log = folder / "install.log"
    log.touch(mode=0o600)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder) as name:
        work = Path(name)
        staged = Installation(work / "prefix")
        _fetch_packages(staged, work, log)
        notify("Fetching the k-NN plugin")
        unpack_knn(_fetch_knn(staged, work, log), staged.opensearch_home)
        _make_read_only_to_others(staged.prefix)
        staged.prefix.rename(prefix)


def _fetch_packages(staged: Installation, work: Path, log: Path) -> None:
    script = Path(__file__).with_name("conda.py")
    # A cache of its own: files are hard links into the cache, and their modes change below.
    command = [sys.executable, "-P", str(script), str(staged.prefix), str(work), *PACKAGES]
    _run(command, os.environ, work, log, "OpenSearch from conda-forge", "HTTPS_PROXY")


def _fetch_knn(staged: Installation, work: Path, log: Path) -> Path:
    certificates = truststore.trusted_certificates(staged.prefix / "ssl" / "cacert.pem")
    (work / "trust.jks").write_bytes(truststore.java_keystore(certificates))
    # Without one here, Maven takes options from any `.mvn` above, such as one in /tmp.
    (work / ".mvn").mkdir()
    trust = (
        "-Djavax.net.ssl.trustStore=trust.jks "
        f"-Djavax.net.ssl.trustStorePassword={truststore.PASSWORD}"
    )
    # The rest is passed on because a settings.xml may take a mirror's password from it.
    environment = os.environ | {
        "JAVA_HOME": str(staged.java_home),
        "MAVEN_OPTS": f"{trust} {os.environ.get('MAVEN_OPTS', '')}",
    }
    command = [
        str(staged.prefix / "bin" / "mvn"),
        "--batch-mode",
        "--strict-checksums",
        f"-Dmaven.repo.local={work / 'maven'}",
        f"-Dartifact={KNN_ARTIFACT}",
        f"-DoutputDirectory={work}",
        "-Dmdep.stripVersion=true",
        COPY_GOAL,
    ]
    _run(command, environment, work, log, "the k-NN plugin with Maven", "~/.m2/settings.xml")
    return work / "opensearch-knn.zip"


def unpack_knn(archive: Path, opensearch_home: Path) -> None:
    found = hashlib.sha256(archive.read_bytes()).hexdigest()
    if found != KNN_SHA256:
        raise LocalNodeError(
            f"The downloaded k-NN plugin has SHA-256 {found}, not the pinned {KNN_SHA256}, and "
            "was not installed. Check your Maven mirror and try again."
        )
    with zipfile.ZipFile(archive) as plugin:
        plugin.extractall(opensearch_home / "plugins" / "opensearch-knn")


def _run(
    command: list[str], environment: Mapping[str, str], work: Path, log: Path, what: str, proxy: str
) -> None:
    with log.open("wb") as output:
        done = subprocess.run(
            command,
            env=environment,
            cwd=work,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    if done.returncode == 0:
        return
    errors = re.findall(r"^\[ERROR\] (.+)", log.read_text(errors="replace"), re.MULTILINE)
    # A mirror's or a proxy's URL may hold a password.
    said = re.sub(r"://\S*@", "://", " ".join(" ".join(errors[:2]).split()))
    cause = said[:600].rstrip(".:") or f"exit status {done.returncode}"
    raise LocalNodeError(
        f"Could not fetch {what}: {cause}. Check the network, free disk space, {proxy} and "
        f"SSL_CERT_FILE, or set RAG_OPENSEARCH_URL to use another cluster. Log: {log}"
    )


def _make_read_only_to_others(prefix: Path) -> None:
    """Packages ship group-writable files, and a strict umask leaves unreadable ones."""
    for path in (prefix, *prefix.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
