"""Which indices stand behind a name, and what built them."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Final

from opensearchpy import exceptions

from rag_opensearch.errors import IncompatibleIndexError, InputError, NotFoundError
from rag_opensearch.settings import Chunking
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.types import EncoderIdentity

FORMAT: Final = 1
META_KEY: Final = "rag_opensearch"
# No name may hold `~`, so the `NAME~...` indices of one name never match another's.
NAME: Final = re.compile(r"[a-z0-9][a-z0-9._-]{0,199}")


@dataclass(frozen=True)
class Layout:
    """`index` is the passages index that `name` pointed at; `records` is an alias."""

    name: str
    index: str
    records: str
    encoder: EncoderIdentity
    chunking: Chunking

    @property
    def passages(self) -> str:
        """Where writes go: an alias that disappears with `index` and never moves."""
        return f"{self.index}~alias"

    @property
    def meta(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "name": self.name,
            "records": self.records,
            "encoder": asdict(self.encoder),
            "chunking": asdict(self.chunking),
        }

    def check_encoder(self, encoder: EncoderIdentity) -> None:
        if encoder != self.encoder:
            raise IncompatibleIndexError(
                f"Index {self.name!r} was built with the encoder {_describe(self.encoder)}, not "
                f"{_describe(encoder)}. Use the first, or ingest into another index."
            )

    def check_chunking(self, chunking: Chunking) -> None:
        if chunking != self.chunking:
            raise IncompatibleIndexError(
                f"Index {self.name!r} was chunked by {self.chunking.unit} with size "
                f"{self.chunking.size}, not by {chunking.unit} with size {chunking.size}. "
                "Use the first, or ingest into another index."
            )


def _describe(encoder: EncoderIdentity) -> str:
    return (
        f"{encoder.name!r} ({encoder.dimension} dimensions, fingerprint {encoder.fingerprint[:16]})"
    )


def check_index_name(name: object) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise InputError(
            f"{name!r} is not an index name. Use up to 200 lower-case letters, digits, "
            "'.', '_' and '-', starting with a letter or digit."
        )


def missing_index(name: str) -> NotFoundError:
    return NotFoundError(
        f"There is no index {name!r}. Ingest documents into it first, or check the name."
    )


def foreign_index(name: str) -> IncompatibleIndexError:
    return IncompatibleIndexError(
        f"The name {name!r} is held by an index or alias that rag-opensearch did not create. "
        "Choose another name."
    )


def read_metas(cluster: Cluster, target: str) -> dict[str, dict[str, Any]]:
    """Our `_meta` on each index that `target` resolves to. A stranger's is empty."""
    with cluster.translating(f"read the mapping of {target!r}"):
        try:
            reply = cluster.client.indices.get_mapping(index=target, expand_wildcards="open,closed")
        except exceptions.NotFoundError:
            return {}
    metas = {
        index: body["mappings"].get("_meta", {}).get(META_KEY) for index, body in reply.items()
    }
    return {index: meta if isinstance(meta, dict) else {} for index, meta in metas.items()}


def read_layout(cluster: Cluster, name: str) -> Layout | None:
    metas = read_metas(cluster, name)
    if not metas:
        return None
    if name in metas or not all(metas.values()):
        raise foreign_index(name)
    if len(metas) > 1:
        raise IncompatibleIndexError(
            f"The alias {name!r} points at {len(metas)} indices. Point it at one."
        )
    [(index, meta)] = metas.items()
    if meta.get("format") != FORMAT:
        raise IncompatibleIndexError(
            f"Index {name!r} has format {meta.get('format')!r}; this version reads format "
            f"{FORMAT}. Use the version of rag-opensearch that wrote it, or ingest into another."
        )
    try:
        encoder, chunking = EncoderIdentity(**meta["encoder"]), Chunking(**meta["chunking"])
        return Layout(name, index, meta["records"], encoder, chunking)
    except (KeyError, TypeError, InputError):
        raise IncompatibleIndexError(
            f"The `_meta` of index {name!r} is damaged. Restore it, or drop it and ingest again."
        ) from None
