"""The versions of OpenSearch that the local node runs, and how they differ."""

from dataclasses import dataclass
from typing import Final

from rag_opensearch.errors import InputError

DEFAULT_VERSION: Final = "3.5.0"


@dataclass(frozen=True)
class Release:
    version: str
    opensearch_sha256: str
    knn_sha256: str
    jvm_options: tuple[str, ...]
    """Those that this version's `bin/opensearch` passes and the other's does not."""
    maven_options: tuple[str, ...] = ()
    """What makes Maven build the plugin for this version."""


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
        maven_options=("-Popensearch-2.19",),
    ),
)


def find_release(version: str) -> Release:
    for release in RELEASES:
        if release.version == version:
            return release
    known = ", ".join(release.version for release in RELEASES)
    raise InputError(f"Unknown OpenSearch version {version!r}. Choose from: {known}.")
