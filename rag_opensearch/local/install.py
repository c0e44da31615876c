"""Install a pinned OpenSearch, its JDK and k-NN, whole or not at all."""

import hashlib
import os
import ssl
import struct
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local.folders import (
    DEFAULT_VERSION,
    Release,
    exclusively,
    find_release,
    make_folder,
    make_read_only_to_others,
    run_step,
    staging,
)
from rag_opensearch.types import Notify

# ~ This machine's certificate authorities, in a form that Java reads.
#
# The conda JDK trusts only the public ones, so behind a company's proxy Maven would fail where
# pip works.


PASSWORD: Final = "changeit"
"""Java's customary one. It guards nothing here: the store holds only public certificates."""


def trusted_certificates(public_bundle: Path) -> list[bytes]:
    """Those of the bundle, and those of SSL_CERT_FILE and SSL_CERT_DIR or the system."""
    context = ssl.create_default_context()
    context.load_verify_locations(public_bundle)
    # OpenSSL reads its folder of hashed names only on demand.
    if folder := ssl.get_default_verify_paths().capath:
        for file in Path(folder).glob("*.[0-9]"):
            with suppress(OSError):
                context.load_verify_locations(file)
    return context.get_ca_certs(binary_form=True)


def java_keystore(certificates: list[bytes]) -> bytes:
    """A JKS file of DER certificates. `keytool` would start one JVM for each."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    magic, version, trusted_entry = 0xFEEDFEED, 2, 2
    store = struct.pack(">III", magic, version, len(certificates))
    for number, der in enumerate(certificates):
        store += struct.pack(">I", trusted_entry) + text(f"ca{number}") + struct.pack(">Q", 0)
        store += text("X.509") + struct.pack(">I", len(der)) + der
    salted = PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + store
    return store + hashlib.sha1(salted, usedforsecurity=False).digest()


# These differ by platform, so they are checked against the channel's index, not a pinned sum.
TOOLS: Final = ("openjdk=21", "maven=3.9", "ca-certificates")
COPY_GOAL: Final = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
REMEDY: Final = (
    "Check the network, free disk space, {} and SSL_CERT_FILE, or set RAG_OPENSEARCH_URL to use "
    "another cluster"
)


@dataclass(frozen=True)
class Installation:
    prefix: Path
    release: Release

    @property
    def java_home(self) -> Path:
        return self.prefix / "lib" / "jvm"

    @property
    def opensearch_home(self) -> Path:
        return self.prefix / "libexec" / "opensearch"

    def maven(self, work: Path) -> tuple[list[str], dict[str, str]]:
        """Maven's command and environment, which hold while the private folder `work` lasts."""
        # Without one here, a Maven run here takes options from any `.mvn` above, as in /tmp.
        (work / ".mvn").mkdir()
        command = [str(self.prefix / "bin" / "mvn")]
        if "javax.net.ssl.trustStore=" not in os.environ.get("MAVEN_OPTS", ""):
            certificates = trusted_certificates(self.prefix / "ssl" / "cacert.pem")
            (work / "trust.jks").write_bytes(java_keystore(certificates))
            # Arguments, because MAVEN_OPTS would split the path at its spaces.
            command += [
                f"-Djavax.net.ssl.trustStore={work / 'trust.jks'}",
                f"-Djavax.net.ssl.trustStorePassword={PASSWORD}",
            ]
        # The rest is passed on because a settings.xml may take a mirror's password from it.
        return command, os.environ | {"JAVA_HOME": str(self.java_home)}


def ensure_installed(folder: Path, notify: Notify, version: str = DEFAULT_VERSION) -> Installation:
    """The installation under `folder`, which is fetched first if it is not there."""
    installation = Installation(folder / f"opensearch-{version}", find_release(version))
    make_folder(folder)
    if installation.prefix.exists():
        return installation
    with exclusively(folder / "install.lock", notify, "Waiting for another install of OpenSearch"):
        if not installation.prefix.exists():
            notify(f"Installing OpenSearch {version} with k-NN in {folder} (once, about 800 MB)")
            _install(installation, notify)
    return installation


def _install(installation: Installation, notify: Notify) -> None:
    folder = installation.prefix.parent
    log = folder / "install.log"
    with staging(folder) as work:
        staged = Installation(work / "prefix", installation.release)
        _fetch_packages(staged, work, log)
        notify("Fetching the k-NN plugin")
        unpack_knn(_fetch_knn(staged, work, log), staged)
        make_read_only_to_others(staged.prefix)
        staged.prefix.rename(installation.prefix)


def _fetch_packages(staged: Installation, work: Path, log: Path) -> None:
    script = Path(__file__).with_name("conda.py")
    opensearch = f"opensearch=={staged.release.version}[sha256={staged.release.opensearch_sha256}]"
    run_step(
        # A cache of its own: files are hard links into the cache, and their modes change later.
        [sys.executable, "-P", script, staged.prefix, work, opensearch, *TOOLS],
        os.environ,
        work=work,
        log=log,
        action="fetch OpenSearch from conda-forge",
        remedy=REMEDY.format("HTTPS_PROXY"),
    )


def _fetch_knn(staged: Installation, work: Path, log: Path) -> Path:
    maven, environment = staged.maven(work)
    options = [
        "--batch-mode",
        "--strict-checksums",
        f"-Dmaven.repo.local={work / 'maven'}",
        f"-Dartifact=org.opensearch.plugin:opensearch-knn:{staged.release.version}.0:zip",
        f"-DoutputDirectory={work}",
        "-Dmdep.stripVersion=true",
    ]
    run_step(
        [*maven, *options, COPY_GOAL],
        environment,
        work=work,
        log=log,
        action="fetch the k-NN plugin with Maven",
        remedy=REMEDY.format("~/.m2/settings.xml"),
    )
    return work / "opensearch-knn.zip"


def unpack_knn(archive: Path, installation: Installation) -> None:
    found = hashlib.sha256(archive.read_bytes()).hexdigest()
    pinned = installation.release.knn_sha256
    if found != pinned:
        raise LocalNodeError(
            f"The downloaded k-NN plugin has SHA-256 {found}, not the pinned {pinned}, and "
            "was not installed. Check your Maven mirror and try again."
        )
    with zipfile.ZipFile(archive) as plugin:
        plugin.extractall(installation.opensearch_home / "plugins" / "opensearch-knn")
