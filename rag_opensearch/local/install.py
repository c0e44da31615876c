"""Install a pinned OpenSearch with its JDK, Maven and k-NN, whole or not at all."""

import hashlib
import json
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

from rag_opensearch.downloads import (
    DISK_FULL,
    PartialFile,
    in_background,
    megabytes,
    without_secrets,
)
from rag_opensearch.errors import InputError, LocalNodeError
from rag_opensearch.local.folders import exclusively, make_folder, make_read_only_to_others, staging
from rag_opensearch.types import Notify

DEFAULT_VERSION: Final = "3.5.0"
# These differ by platform, so they are checked against the channel's index, not a pinned sum.
_TOOLS: Final = ("openjdk=21", "maven=3.9", "ca-certificates")
# The JDK's other dependencies, about 60 packages, are for windows, fonts, printing and sound.
_PACKAGES: Final = re.compile(
    "opensearch|openjdk|maven|ca-certificates|libzlib|libgcc|libstdcxx|libcxx"
)
_UNUSED: Final = (
    "info",
    "lib/jvm/jmods",
    "lib/jvm/lib/fonts",
    "lib/jvm/lib/src.zip",
    "lib/jvm/lib/server/classes_nocoops.jsa",
    "libexec/opensearch/lib/tools/fips-demo-installer-cli",
    "libexec/opensearch/modules/ingest-geoip",
)
DOWNLOADS: Final = "downloads"
"""The folder in which packages wait until the installation is whole."""
# Maven itself fetches what an extension depends on, here an inert jar's. The plugin that copies
# an artifact would first fetch some 220 files of its own.
_FETCHING_POM: Final = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>rag-opensearch</groupId><artifactId>fetch</artifactId><version>1</version>
  <packaging>pom</packaging>
  <build><plugins><plugin>
    <groupId>javax.inject</groupId><artifactId>javax.inject</artifactId><version>1</version>
    <extensions>true</extensions>
    <dependencies><dependency>
      <groupId>org.opensearch.plugin</groupId><artifactId>{name}</artifactId>
      <version>{version}</version><type>zip</type>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency></dependencies>
  </plugin></plugins></build>
</project>
"""
_REMEDY: Final = (
    "Check the network, free disk space, {} and SSL_CERT_FILE, or set RAG_OPENSEARCH_URL to use "
    "another cluster"
)
# Java's customary one. It guards nothing here: the store holds only public certificates.
TRUSTSTORE_PASSWORD: Final = "changeit"


@dataclass(frozen=True)
class Release:
    version: str
    opensearch_sha256: str
    knn_sha256: str
    jvm_options: tuple[str, ...]
    """The options that only this version's `bin/opensearch` passes."""


RELEASES: Final = (
    Release(
        "3.5.0",
        opensearch_sha256="e53a821b1dde61e93effdc9db32baa3e9d567d8523c31ef9ec74740aef85f740",
        knn_sha256="99fdf3ac9ef95974e276298b83a58532bf21ba13bd5fd96a4b59465b7e613309",
        jvm_options=(
            "-Djava.locale.providers=SPI,CLDR",
            "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
            "--add-opens=java.base/java.nio=ALL-UNNAMED",
            "-javaagent:agent/opensearch-agent.jar",
        ),
    ),
    Release(
        "2.19.1",
        opensearch_sha256="1eb67e52f08aef5c1c7f903edd46eb771a24cdc98051d91ae9821ab5a6c7cb3a",
        knn_sha256="eab8c9818865bc035212eab5068cdacae164baa09d4c152f49b736d6f6b0e85c",
        jvm_options=(
            "-Djava.locale.providers=SPI,COMPAT",
            "-Djava.security.manager=allow",
            "-Djava.util.concurrent.ForkJoinPool.common.threadFactory="
            "org.opensearch.secure_sm.SecuredForkJoinWorkerThreadFactory",
        ),
    ),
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
        """Return Maven's command and environment, valid while the private folder `work` lasts."""
        # Without one here, a Maven run here takes options from any `.mvn` above, as in /tmp.
        (work / ".mvn").mkdir()
        command = [str(self.prefix / "bin" / "mvn")]
        if "javax.net.ssl.trustStore=" not in os.environ.get("MAVEN_OPTS", ""):
            certificates = trusted_certificates(self.prefix / "ssl" / "cacert.pem")
            (work / "trust.jks").write_bytes(java_keystore(certificates))
            # Arguments, because MAVEN_OPTS would split the path at its spaces.
            command += [
                f"-Djavax.net.ssl.trustStore={work / 'trust.jks'}",
                f"-Djavax.net.ssl.trustStorePassword={TRUSTSTORE_PASSWORD}",
            ]
        # The rest is passed on because a settings.xml may take a mirror's password from it.
        return command, os.environ | {"JAVA_HOME": str(self.java_home)}


def find_release(version: str) -> Release:
    for release in RELEASES:
        if release.version == version:
            return release
    known = ", ".join(release.version for release in RELEASES)
    raise InputError(f"Unknown OpenSearch version {version!r}. Choose from: {known}.")


def ensure_installed(folder: Path, notify: Notify, version: str = DEFAULT_VERSION) -> Installation:
    """Return the installation under `folder`, downloading it first if it is not there."""
    installation = Installation(folder / f"opensearch-{version}", find_release(version))
    make_folder(folder)
    if installation.prefix.exists():
        return installation
    with exclusively(folder / "install.lock", notify, "Waiting for another install of OpenSearch"):
        if not installation.prefix.exists():
            notify(f"Installing OpenSearch {version} with k-NN in {folder} (once, about 380 MB)")
            _install(installation, notify)
    return installation


def run_step(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    *,
    work: Path,
    log: Path,
    action: str,
    remedy: str,
    stdin: bytes = b"",
) -> None:
    """Run a program with its output in `log`. A failure reads "Could not {action}: ..."."""
    log.touch(mode=0o600)
    with log.open("wb") as output:
        done = subprocess.run(
            command, env=environment, cwd=work, input=stdin, stdout=output, stderr=output
        )
    if done.returncode != 0:
        cause = _cause(log.read_text(errors="replace")) or f"exit status {done.returncode}"
        if shutil.disk_usage(work).free < 1e6:  # Then the log could not say so.
            cause = f"the disk of {log.parent} is full"
        raise LocalNodeError(f"Could not {action}: {cause}. {remedy}. Log: {log}")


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


def trusted_certificates(public_bundle: Path) -> list[bytes]:
    """Return the bundle's certificates, plus SSL_CERT_FILE's and SSL_CERT_DIR's or the system's.

    The conda JDK trusts only public CAs, so behind a proxy Maven would fail where pip works.
    """
    context = ssl.create_default_context()
    context.load_verify_locations(public_bundle)
    # OpenSSL reads its folder of hashed names only on demand.
    if folder := ssl.get_default_verify_paths().capath:
        for file in Path(folder).glob("*.[0-9]"):
            with suppress(OSError):
                context.load_verify_locations(file)
    return context.get_ca_certs(binary_form=True)


def java_keystore(certificates: list[bytes]) -> bytes:
    """Encode DER certificates as a JKS file. `keytool` would start one JVM for each."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    magic, version, trusted_entry = 0xFEEDFEED, 2, 2
    store = struct.pack(">III", magic, version, len(certificates))
    for number, der in enumerate(certificates):
        store += struct.pack(">I", trusted_entry) + text(f"ca{number}") + struct.pack(">Q", 0)
        store += text("X.509") + struct.pack(">I", len(der)) + der
    salted = TRUSTSTORE_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + store
    return store + hashlib.sha1(salted, usedforsecurity=False).digest()


def fetch_plugin(installation: Installation, name: str, work: Path, log: Path) -> Path:
    """Return the zip of one of OpenSearch's own plugins, in `work`. The caller checks its hash."""
    version = f"{installation.release.version}.0"
    (work / "pom.xml").write_text(_FETCHING_POM.format(name=name, version=version))
    maven, environment = installation.maven(work)
    options = ["--batch-mode", f"-Dmaven.repo.local={work / 'maven'}"]
    run_step(
        [*maven, *options, "validate"],
        environment | {"MAVEN_OPTS": f"-XX:TieredStopAtLevel=1 {os.environ.get('MAVEN_OPTS', '')}"},
        work=work,
        log=log,
        action=f"fetch the plugin {name} with Maven",
        remedy=_REMEDY.format("~/.m2/settings.xml"),
    )
    return work / "maven/org/opensearch/plugin" / name / version / f"{name}-{version}.zip"


def download(package: Mapping[str, Any], folder: Path, notify: Notify) -> None:
    """Fetch a conda package, or the rest of it, and check it against the channel's index."""
    import httpx2

    path, size, what = folder / package["fn"], package["size"], package["name"]
    try:
        for _ in range(2):  # What an earlier run left may be damaged, and so may one download.
            with PartialFile(path, size, what, notify) as file:
                if file.tell() < size:
                    rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
                    with httpx2.stream(
                        "GET", package["url"], headers=rest, follow_redirects=True, timeout=120
                    ) as response:
                        if response.raise_for_status().status_code != 206:
                            file.truncate(file.seek(0))
                        for chunk in response.iter_bytes():
                            file.write(chunk)
            with path.open("rb") as whole:
                if hashlib.file_digest(whole, "sha256").hexdigest() == package["sha256"]:
                    return
            path.unlink()
        cause = "it arrived damaged, with another SHA-256 than the channel states"
    except (httpx2.HTTPError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in DISK_FULL
        cause = f"the disk of {folder} is full" if full else _cause(f"[ERROR] {error!r}")
    raise LocalNodeError(
        f"Could not fetch {what} from conda-forge: {cause}. {_REMEDY.format('HTTPS_PROXY')}. "
        "The next run goes on from here."
    )


def _install(installation: Installation, notify: Notify) -> None:
    folder = installation.prefix.parent
    log, downloads = folder / "install.log", folder / DOWNLOADS
    downloads.mkdir(mode=0o700, exist_ok=True)
    with staging(folder) as work:
        staged = Installation(work / "prefix", installation.release)
        _fetch_packages(staged, downloads, log, notify)
        notify("Fetching the k-NN plugin")
        unpack_knn(fetch_plugin(staged, "opensearch-knn", work, log), staged)
        make_read_only_to_others(staged.prefix)
        staged.prefix.rename(installation.prefix)
    shutil.rmtree(downloads)


def _fetch_packages(staged: Installation, downloads: Path, log: Path, notify: Notify) -> None:
    conda: list[str | Path] = [sys.executable, "-P", Path(__file__).with_name("conda.py")]
    work = staged.prefix.parent
    step = partial(run_step, environment=os.environ, work=work, log=log)
    opensearch = f"opensearch=={staged.release.version}[sha256={staged.release.opensearch_sha256}]"
    step(
        [*conda, "solve", downloads / "index", work / "solved.json", opensearch, *_TOOLS],
        action="fetch OpenSearch from conda-forge",
        remedy=_REMEDY.format("HTTPS_PROXY"),
    )
    solved = json.loads((work / "solved.json").read_bytes())
    packages = [each for each in solved if _PACKAGES.fullmatch(each["name"])]
    notify(f"Downloading OpenSearch and Java ({megabytes(sum(p['size'] for p in packages))}).")
    # All end before one fails, so that none writes here once the lock is given up.
    started = [in_background(partial(download, each, downloads, notify)) for each in packages]
    for ended in wait(started).done:
        ended.result()
    step(
        [*conda, "extract", staged.prefix, *(downloads / package["fn"] for package in packages)],
        action="unpack OpenSearch",
        remedy="Check that 1 GB of disk is free. The next run goes on from here",
    )
    for unused in filter(Path.exists, map(staged.prefix.joinpath, _UNUSED)):
        shutil.rmtree(unused) if unused.is_dir() else unused.unlink()


def _cause(output: str) -> str:
    """Return the first errors, as Maven, conda.py and OpenSearch's tools mark them."""
    marked = r"^(?:\[ERROR\]|ERROR:|Exception in thread \S+) (.+)"
    errors = re.findall(marked, output, re.MULTILINE)
    return without_secrets(" ".join(" ".join(errors[:2]).split()))[:600].rstrip(".:")
